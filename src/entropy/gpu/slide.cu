#include "entropy/gpu/kernels.cuh"

namespace twinkern::jobs::entropy {

bool label_and_slide_on_gpu(Executor& executor, const Stencil& stencil, const Slide& slide,
                            const LabelPass& pass) {
  if (!pass.fits_in_words() || stencil.points != stencil.widths.size() || stencil.padded(slide.outputs).x < 2)
    return false;
  return slide_by_ranks(executor, stencil, slide, pass) || slide_by_boxes(executor, stencil, slide, pass);
}

void slide_on_gpu(Executor& executor, const Stencil& stencil, const Slide& slide, Index spare_bytes) {
  if (slide_by_threads(executor, stencil, slide) || slide_by_warps(executor, stencil, slide)) return;
  slide_by_blocks(executor, stencil, slide, spare_bytes);
}

std::uint64_t most_labels_on_gpu(Executor& executor, const Stencil& stencil) {
  return warps_can_slide(executor.gpu().properties(), stencil) ? 0xfffffff0 : most_indexed_labels;
}

}  // namespace twinkern::jobs::entropy
