#include "kernels.h"

static double dot(const float* a, int64_t a_step, const float* b, int64_t b_step, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += (double)a[i * a_step] * b[i * b_step];
  return sum;
}

void linear(const tenon_linear_args* a) {
  const float* x = tenon_data(a->x);
  const float* weight = tenon_data(a->weight);
  const float* bias = tenon_data(a->bias);
  float* y = tenon_data(a->y);
  const int64_t N = a->x->shape[0], O = a->weight->shape[0], I = a->weight->shape[1];
  for (int64_t n = 0; n < N; ++n) {
    for (int64_t o = 0; o < O; ++o) {
      y[n * O + o] = (float)((bias ? bias[o] : 0.0) + dot(&x[n * I], 1, &weight[o * I], 1, I));
    }
  }
}

void linear_backward_input(const tenon_linear_backward_input_args* a) {
  const float* dy = tenon_data(a->dy);
  const float* weight = tenon_data(a->weight);
  float* dx = tenon_data(a->dx);
  const int64_t N = a->dy->shape[0], O = a->weight->shape[0], I = a->weight->shape[1];
  for (int64_t i = 0; i < I; ++i) {
    for (int64_t n = 0; n < N; ++n) dx[n * I + i] = (float)dot(&dy[n * O], 1, &weight[i], I, O);
  }
}

void linear_backward_weight(const tenon_linear_backward_weight_args* a) {
  const float* x = tenon_data(a->x);
  const float* dy = tenon_data(a->dy);
  float* dweight = tenon_data(a->dweight);
  float* dbias = tenon_data(a->dbias);
  const int64_t N = a->dy->shape[0], O = a->dweight->shape[0], I = a->dweight->shape[1];
  const float one = 1;
  for (int64_t o = 0; o < O; ++o) {
    for (int64_t i = 0; i < I; ++i) dweight[o * I + i] = (float)dot(&dy[o], O, &x[i], I, N);
    if (dbias) dbias[o] = (float)dot(&dy[o], O, &one, 0, N);
  }
}
