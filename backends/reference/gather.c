#include "kernels.h"

static int64_t source_row(const tenon_tensor* order, const tenon_tensor* cursor, int64_t row) {
  const int32_t* rows = tenon_data(order);
  const int64_t place = counter_value(cursor) + row;
  return order ? rows[place] : place;
}

void gather(const tenon_gather_args* a) {
  const uint8_t* bytes = tenon_data(a->source);
  const float* floats = tenon_data(a->source);
  const float* scale = tenon_data(a->scale);
  const float* shift = tenon_data(a->shift);
  float* y = tenon_data(a->y);
  const int64_t width = tenon_row_elements(a->y);
  const int64_t plane = width / a->y->shape[1];
  for (int64_t n = 0; n < a->y->shape[0]; ++n) {
    const int64_t first = source_row(a->order, a->cursor, a->first_row + n) * width;
    for (int64_t i = 0; i < width; ++i) {
      const double x = a->source->type == TENON_U8 ? (double)bytes[first + i] : floats[first + i];
      y[n * width + i] = (float)(x * scale[i / plane] + shift[i / plane]);
    }
  }
}

void gather_labels(const tenon_gather_labels_args* a) {
  const int32_t* source = tenon_data(a->source);
  int32_t* y = tenon_data(a->y);
  for (int64_t n = 0; n < a->y->shape[0]; ++n) {
    y[n] = source[source_row(a->order, a->cursor, a->first_row + n)];
  }
}

void advance(const tenon_advance_args* a) {
  int64_t* counter = tenon_data(a->counter);
  if (!is_set(a->skip)) *counter += a->amount;
}
