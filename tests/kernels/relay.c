/* A plugin that is whatever the test which loads it has put here. */
#include "spillway/plugin.h"

const spw_plugin* relayed_plugin;

const spw_plugin* spw_plugin_entry(void) { return relayed_plugin; }
