// What may and may not change between a snapshot's run and the one that goes on from it.
#pragma once

#include <string>

#include "storage/snapshot.hpp"
#include "train/job.hpp"

namespace tenon {

// The size and checksum of the samples as a run uses them, wherever and however they were stored.
std::string fingerprint(const Dataset& data);

// Refuses a job that would be another run, with the differences. Notes the changes that apply.
void check_resumable(const Snapshot& snapshot, const Job& job, const Notes& note);

}  // namespace tenon
