#include <math.h>

#include "kernels.h"

static int64_t first_largest(const float* row, int64_t K) {
  int64_t best = 0;
  for (int64_t k = 1; k < K; ++k) {
    if (row[k] > row[best]) best = k;
  }
  return best;
}

static double log_sum_exp(const float* row, int64_t K) {
  const double largest = row[first_largest(row, K)];
  double sum = 0;
  for (int64_t k = 0; k < K; ++k) sum += exp(row[k] - largest);
  return largest + log(sum);
}

void cross_entropy(const tenon_cross_entropy_args* a) {
  const float* logits = tenon_data(a->logits);
  const int32_t* labels = tenon_data(a->labels);
  float* losses = tenon_data(a->losses);
  const int64_t K = tenon_row_elements(a->logits);
  for (int64_t n = 0; n < a->logits->shape[0]; ++n) {
    losses[n] = (float)(log_sum_exp(&logits[n * K], K) - logits[n * K + labels[n]]);
  }
}

void cross_entropy_backward(const tenon_cross_entropy_backward_args* a) {
  const float* logits = tenon_data(a->logits);
  const int32_t* labels = tenon_data(a->labels);
  float* dlogits = tenon_data(a->dlogits);
  const int64_t K = tenon_row_elements(a->logits);
  for (int64_t n = 0; n < a->logits->shape[0]; ++n) {
    const double log_total = log_sum_exp(&logits[n * K], K);
    for (int64_t k = 0; k < K; ++k) {
      const double softmax = exp(logits[n * K + k] - log_total);
      dlogits[n * K + k] = (float)((softmax - (k == labels[n])) / a->divisor);
    }
  }
}

void sum_loss(const tenon_sum_loss_args* a) {
  const float* losses = tenon_data(a->losses);
  double* sum = tenon_data(a->sum);
  int64_t* first_bad_step = tenon_data(a->first_bad_step);
  for (int64_t n = 0; n < a->losses->shape[0]; ++n) {
    *sum += losses[n];
    if (!isfinite(losses[n]) && *first_bad_step < 0) *first_bad_step = counter_value(a->step);
  }
}

void count_correct(const tenon_count_correct_args* a) {
  const float* logits = tenon_data(a->logits);
  const int32_t* labels = tenon_data(a->labels);
  int64_t* count = tenon_data(a->count);
  const int64_t K = tenon_row_elements(a->logits);
  for (int64_t n = 0; n < a->logits->shape[0]; ++n) {
    *count += first_largest(&logits[n * K], K) == labels[n];
  }
}
