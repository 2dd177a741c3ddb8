int lower(void) { return 1; }
