#include "train/steps.hpp"

#include "program/gradients.hpp"

namespace tenon {
namespace {

class StepBuilder {
 public:
  StepBuilder(const Job& job, const state_name::Split& split, int64_t rows)
      : job_(job), split_(split), rows_(rows), program_(job.config.precision) {}

  void forward(const Samples& samples, bool training) {
    const Shape& sample = job_.data.preprocessing.shape;
    const bool shuffled = training && job_.config.data.shuffle;
    Tensor order =
        shuffled ? program_.state(state_name::order, Type::i32, {samples.rows()}) : nullptr;
    Tensor x = program_.temporary("x", Type::f32, with_rows(rows_, sample));
    labels_ = program_.temporary("labels", Type::i32, {rows_});
    losses_ = program_.temporary("losses", Type::f32, {rows_});

    Tensor inputs = constant(split_.inputs, samples.inputs.type(), samples.inputs.shape());
    Tensor scale = constant(state_name::scale, Type::f32, {sample[0]});
    Tensor shift = constant(state_name::shift, Type::f32, {sample[0]});
    Tensor labels = constant(split_.labels, Type::i32, samples.labels.shape());
    program_.add(TENON_OP_GATHER, "data",
                 tenon_gather_args{inputs, order, cursor(), scale, shift, x});
    program_.add(TENON_OP_GATHER_LABELS, "data",
                 tenon_gather_labels_args{labels, order, cursor(), labels_});
    logits_ = job_.model.forward(program_, x, training ? step() : nullptr, job_.config.seed);
    program_.add(TENON_OP_CROSS_ENTROPY, "loss",
                 tenon_cross_entropy_args{logits_, labels_, losses_});
  }

  void learn() {
    std::vector<Tensor> weights;
    for (const Parameter& parameter : job_.model.parameters()) {
      weights.push_back(program_.find(parameter.name));
    }
    const std::vector<Tensor> gradients =
        add_gradients(program_, losses_, static_cast<double>(rows_), weights);
    Tensor schedule = program_.state(state_name::schedule, Type::f32, {job_.steps_per_epoch(), 2});
    for (size_t i = 0; i < weights.size(); ++i) {
      job_.config.optimizer.emit(program_, {weights[i], gradients[i], schedule, step()});
    }
  }

  Program finish(bool training) && {
    Tensor sum = program_.state(split_.loss_sum, Type::f64, {1});
    program_.add(TENON_OP_SUM_LOSS, "metrics",
                 tenon_sum_loss_args{losses_, step(), sum, counter(state_name::first_bad_step)});
    program_.add(TENON_OP_COUNT_CORRECT, "metrics",
                 tenon_count_correct_args{logits_, labels_, counter(split_.correct)});
    program_.add(TENON_OP_ADVANCE, "cursor", tenon_advance_args{cursor(), nullptr, rows_});
    if (training) program_.add(TENON_OP_ADVANCE, "step", tenon_advance_args{step(), nullptr, 1});
    if (!training) program_.keep(logits_, state_name::logits(rows_));
    return std::move(program_);
  }

 private:
  Tensor constant(const char* name, Type type, const Shape& shape) {
    return program_.state(name, type, shape, TENON_TENSOR_CONSTANT);
  }
  Tensor counter(const char* name) { return program_.state(name, Type::i64, {1}); }
  Tensor cursor() { return counter(split_.cursor); }
  Tensor step() { return counter(state_name::step); }

  const Job& job_;
  state_name::Split split_;
  int64_t rows_;
  Program program_;
  Tensor labels_ = nullptr;
  Tensor logits_ = nullptr;
  Tensor losses_ = nullptr;
};

}  // namespace

Program training_step(const Job& job, int64_t rows) {
  StepBuilder builder(job, state_name::train, rows);
  builder.forward(job.data.train, true);
  builder.learn();
  return std::move(builder).finish(true);
}

Program validation_step(const Job& job, int64_t rows) {
  StepBuilder builder(job, state_name::validation, rows);
  builder.forward(job.data.validation.value(), false);
  return std::move(builder).finish(false);
}

}  // namespace tenon
