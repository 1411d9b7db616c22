/* A shared library that is no plugin. */
int plain_function(void) { return 1; }
