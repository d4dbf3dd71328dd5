// Starts THREADS idle threads, descends through 200 frames of FRAME_BYTES each, prints its pid and waits.

#include <alloca.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <string>

namespace {

void* wait_for_signal(void* /*unused*/) {
  pause();
  return nullptr;
}

void descend(int frames, std::size_t frame_bytes) {
  static_cast<volatile char*>(alloca(frame_bytes))[0] = 0;
  if (frames > 1) {
    descend(frames - 1, frame_bytes);
    return;
  }
  std::printf("%d\n", getpid());
  std::fflush(stdout);
  pause();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  for (int threads = std::stoi(argv[1]); threads > 0; --threads) {
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, wait_for_signal, nullptr) != 0) return 1;
  }
  descend(200, std::stoul(argv[2]));
}
