#pragma once

#include <troupe/compute/ops/paged_attention.hpp>

#include "attention/paged_shapes.hpp"
#include "queue.hpp"

/// The kernels for a paged cache. A page is [token][head][element].
namespace troupe::gpu::kernels {

void store_in_pages(Queue& queue, const compute::StoreInPages& op);

/// For any type, shape and address. It reads only stored places, but reads them again for each query.
void attend_to_pages(Queue& queue, const compute::AttendToPages& op);

/// Writes the lists for one run of a cuDNN plan, from the positions on the GPU. The tiles are ignored unless
/// the shape is ragged. The cache is bf16, and its heads are aligned to 16 bytes.
///
/// PAGES-1 (finite): cuDNN may multiply a masked place by 0, so every place that the lists let it reach is
///   finite. Past a sequence's end, the table repeats its last page. In the rest of that page, whatever is
///   not finite becomes 0. Finite values stay, since another sequence may have stored them.
void prepare_paged_run(Queue& queue, const compute::PagedRows& rows, const PagedShape& shape,
                       const QueryTiles& tiles, const PagedLists& lists);

/// Zeroes the rows of bf16 `output` whose position is negative. Its rows are aligned to 16 bytes.
void clear_padding_rows(Queue& queue, const compute::Tensor& positions, const compute::Tensor& output);

}  // namespace troupe::gpu::kernels
