// Recursive parallel search: counts the ways to place 11 queens. Tasks start tasks and wait for them.

#include <troupe/troupe.hpp>

#include <bit>
#include <iostream>
#include <vector>

namespace {

constexpr unsigned whole_row = (1U << 11U) - 1;
constexpr int rows_in_parallel = 3;

/// The squares of the next row that the queens so far attack, by direction.
struct Board {
  unsigned down = 0;
  unsigned left = 0;
  unsigned right = 0;
  MSGPACK_DEFINE(down, left, right)
};

long solutions(troupe::Context& context, Board board) {
  if (board.down == whole_row) return 1;
  long count = 0;
  std::vector<troupe::Future<long>> branches;
  for (unsigned free = whole_row & ~(board.down | board.left | board.right); free != 0; free &= free - 1) {
    const unsigned queen = free & -free;
    const Board next{board.down | queen, (board.left | queen) << 1U, (board.right | queen) >> 1U};
    if (std::popcount(board.down) < rows_in_parallel) {
      branches.push_back(context.call<solutions>(next));
    } else {
      count += solutions(context, next);
    }
  }
  for (const troupe::Future<long>& branch : branches) count += branch.get();
  return count;
}

}  // namespace

int main(int argc, char** argv) {
  troupe::Registry code;
  code.add<solutions>("solutions");
  troupe::serve_if_worker(code, argc, argv);

  const troupe::Runtime runtime = troupe::start(code);
  std::cout << runtime.call<solutions>(Board{}).get() << " solutions\n";
}
