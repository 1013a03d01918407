/* The interface of a plugin that reads the gauges of GPUs. It is private: this header is not
 * installed, and the plugin and its user are always built together.
 *
 * Any thread may call. A call that can fail returns NULL, or a cause that lives for ever. */
#ifndef TENON_MONITOR_H
#define TENON_MONITOR_H

#include <tenon/plugin.h>

#define TENON_MONITOR_INTERFACE "tenon.private.monitor/" TENON_VERSION

enum {
  TENON_GPU_LOAD, /* percent of the time, as are the next three */
  TENON_MEMORY_LOAD,
  TENON_ENCODER_LOAD,
  TENON_DECODER_LOAD,
  TENON_MEMORY_TOTAL, /* bytes, as are the next three */
  TENON_MEMORY_FREE,
  TENON_MEMORY_USED,
  TENON_BAR1_USED,
  TENON_TEMPERATURE,    /* °C */
  TENON_POWER,          /* W */
  TENON_ENERGY,         /* J, since some moment */
  TENON_FAN,            /* percent */
  TENON_GRAPHICS_CLOCK, /* MHz, as are the next two */
  TENON_SM_CLOCK,
  TENON_MEMORY_CLOCK,
  TENON_GAUGE_COUNT
};

typedef struct tenon_driver {
  char version[96];
  uint32_t card_count; /* all that it has, whatever CUDA_VISIBLE_DEVICES says */
} tenon_driver;

/* A text that is not known is empty. */
typedef struct tenon_card {
  char name[96];
  char uuid[96];
  char bus[32];
} tenon_card;

typedef struct tenon_process {
  uint32_t id;
  double bytes; /* NaN if not known */
} tenon_process;

typedef struct tenon_monitor {
  const char* (*start)(tenon_driver* driver); /* before the others */
  void (*identify)(uint32_t card, tenon_card* identity);
  /* Sets every gauge, to NaN if the card lacks it. Fails if the whole card does. */
  const char* (*read)(uint32_t card, double gauges[TENON_GAUGE_COUNT]);
  uint32_t (*processes)(uint32_t card, tenon_process* list, uint32_t room); /* returns how many */
} tenon_monitor;

#endif
