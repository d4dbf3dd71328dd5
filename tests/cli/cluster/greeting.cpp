// A shared library that only the job's working folder has.

const char* greeting() { return "hello"; }
