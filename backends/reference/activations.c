#include <math.h>
#include <tenon/random.h>

#include "kernels.h"

void relu(const tenon_activation_args* a) {
  const float* x = tenon_data(a->x);
  float* y = tenon_data(a->y);
  for (int64_t i = 0; i < tenon_elements(a->y); ++i) y[i] = x[i] <= 0 ? 0 : x[i];
}

void relu_backward(const tenon_activation_backward_args* a) {
  const float* y = tenon_data(a->y);
  const float* dy = tenon_data(a->dy);
  float* dx = tenon_data(a->dx);
  for (int64_t i = 0; i < tenon_elements(a->y); ++i) dx[i] = y[i] > 0 ? dy[i] : 0;
}

void tanh_forward(const tenon_activation_args* a) {
  const float* x = tenon_data(a->x);
  float* y = tenon_data(a->y);
  for (int64_t i = 0; i < tenon_elements(a->y); ++i) y[i] = (float)tanh((double)x[i]);
}

void tanh_backward(const tenon_activation_backward_args* a) {
  const float* y = tenon_data(a->y);
  const float* dy = tenon_data(a->dy);
  float* dx = tenon_data(a->dx);
  for (int64_t i = 0; i < tenon_elements(a->y); ++i) {
    dx[i] = (float)(dy[i] * (1 - (double)y[i] * y[i]));
  }
}

/* Each `together` neighbours in a row share one draw. */
static void drop(const tenon_dropout_args* a, int64_t together) {
  const float* x = tenon_data(a->x);
  float* y = tenon_data(a->y);
  const int64_t width = tenon_row_elements(a->x);
  const int64_t step = counter_value(a->step);
  for (int64_t i = 0; i < tenon_elements(a->x); ++i) {
    const int64_t row = a->first_row + i / width;
    const uint32_t word = tenon_random(a->seed, a->stream, step, row, i % width / together);
    y[i] = word >= tenon_dropout_threshold(a->rate) ? (float)(x[i] / (1 - a->rate)) : 0;
  }
}

void dropout(const tenon_dropout_args* a) { drop(a, 1); }

void dropout2d(const tenon_dropout_args* a) { drop(a, tenon_row_elements(a->x) / a->x->shape[1]); }
