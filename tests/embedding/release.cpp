// Compiled into each release of the deployed program, and into its library.

extern "C" const char* RELEASE_OF() { return RELEASE; }
