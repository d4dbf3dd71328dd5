// Trains as the config named on the command line says.

#include <troupe/train/train.hpp>
#include <troupe/troupe.hpp>

int main(int argc, char** argv) {
  troupe::Registry code;
  troupe::train::add_to(code);
  troupe::serve_if_worker(code, argc, argv);

  const troupe::Runtime runtime = troupe::start(code);
  const std::filesystem::path model = troupe::train::run(runtime, troupe::train::read_config(argv[1]));
  return std::filesystem::exists(model / "model.safetensors") ? 0 : 1;
}
