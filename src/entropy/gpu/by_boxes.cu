/// A box window and up to some hundreds of labels: the counts are running sums, as in Perreault and Hébert's
/// median filter (2007), so that a point costs about the same in any window.
///
/// A block takes a tile of a few rows along z. For each row and column it keeps the histogram of the window's
/// y-z face, two 16-bit counts to a word. While labels enter and leave, a row holds its difference from the
/// row before, so a label changes at most two rows. Threads then sum the faces along x, each for a segment of
/// a row and a share of the words.
#include <cstdlib>

#include "entropy/gpu/kernels.cuh"
#include "exec/map.cuh"

namespace twinkern::jobs::entropy {
namespace {

using namespace gpu;

constexpr int most_threads = 1024;
/// Odd, so that neighbouring segments start in different banks.
constexpr int segment = 9;

struct Plan {
  int rows_log2, width;  ///< Outputs of a tile.
  int words;             ///< Of a histogram.
  int shares;            ///< Threads that share the words of a segment.
  int window_z, window_y, window_x;
  int threads;
  Index stretch;
  Box tiles;
  const Index* terms;

  TWINKERN_SHARED int rows() const { return 1 << rows_log2; }
  TWINKERN_SHARED int segments() const { return (width + segment - 1) / segment; }
  TWINKERN_SHARED int columns() const { return segments() * segment + window_x - 1; }
  /// Pads a row of so many words, so that a warp's rows and segments all start in different banks.
  TWINKERN_SHARED int padded(int length) const {
    return length + ((segment * (warp_size >> rows_log2) - length) & (warp_size - 1));
  }
  TWINKERN_SHARED int face_pitch() const { return padded(words * columns()); }
  TWINKERN_SHARED int sum_pitch() const { return padded(segments() * segment); }
  TWINKERN_SHARED int shared_words() const { return rows() * (face_pitch() + 3 * sum_pitch()); }
};

/// Gathers the terms, so that more of them fit in a line of the cache.
struct GatherTerms {
  const Term* from;
  Index* to;

  TWINKERN_SHARED void operator()(Index /*z*/, Index /*y*/, Index count) const {
    to[count] = from[count].value;
  }
};

class Tile {
 public:
  __device__ __forceinline__ Tile(const Slide& slide, const Plan& plan, Index y, Index x)
      : slide_(slide),
        plan_(plan),
        y_(y),
        x_(x),
        rows_(static_cast<int>(min<Index>(slide.outputs.y - y, plan.rows()))),
        width_(static_cast<int>(min<Index>(slide.outputs.x - x, plan.width))) {
    for (int i = thread_index(); i < plan.shared_words(); i += plan.threads) faces()[i] = 0;
  }

  /// Counts the labels of plane `z`, and takes out those of the plane that leaves.
  template <bool Leaves>
  __device__ __forceinline__ void count_plane(Index z) const {
    constexpr int batch = Leaves ? 4 : 8;
    const int columns = width_ + plan_.window_x - 1, lines = rows_ + plan_.window_y - 1;
    const int sharers = plan_.threads / columns, column = thread_index() % columns;
    if (thread_index() >= sharers * columns) return;
    const std::uint32_t* entering = slide_.labels + slide_.strides.offset(z, y_, x_ + column);
    const std::uint32_t* leaving = entering - plan_.window_z * slide_.strides.z;
    const auto line_stride = static_cast<unsigned>(slide_.strides.y);
    const auto count = [&](std::uint32_t label, int line, unsigned sign) {
      if (label == slide_.missing) return;
      unsigned* word = faces() + label / 2 * columns_ + column;
      const unsigned change = sign << label % 2 * 16;
      atomicAdd(word + max(line + 1 - plan_.window_y, 0) * face_pitch_, change);
      if (line + 1 < rows_) atomicAdd(word + (line + 1) * face_pitch_, 0 - change);
    };
#pragma unroll 1
    for (int first = thread_index() / columns; first < lines; first += batch * sharers) {
      std::uint32_t entered[batch], left[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int line = first + i * sharers;
        entered[i] = line < lines ? __ldcg(entering + line * line_stride) : slide_.missing;
        left[i] = Leaves && line < lines ? __ldcg(leaving + line * line_stride) : slide_.missing;
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        count(entered[i], first + i * sharers, 1);
        if (Leaves) count(left[i], first + i * sharers, ~0U);
      }
    }
  }

  /// Turns the rows' differences into histograms, or back.
  template <bool Back>
  __device__ __forceinline__ void accumulate_rows() const {
    if (rows_ == 1) return;
    for (int i = thread_index(); i < plan_.words * columns_; i += plan_.threads) {
      unsigned* word = faces() + i;
      unsigned before = *word;
#pragma unroll 4
      for (int row = 1; row < rows_; ++row) {
        word += face_pitch_;
        const unsigned held = *word;
        *word = Back ? held - before : held + before;
        before = Back ? held : held + before;
      }
    }
  }

  /// Finds each window's sum of terms and number of points.
  __device__ __forceinline__ void sum_faces() const {
    const int segments = plan_.segments();
    for (int task = thread_index(); task < plan_.rows() * segments * plan_.shares; task += plan_.threads) {
      const int row = task & (plan_.rows() - 1), share = (task >> plan_.rows_log2) / segments;
      const int x = ((task >> plan_.rows_log2) - share * segments) * segment;
      if (row >= rows_ || x >= width_) continue;
      Index sums[segment] = {};
      unsigned points[segment] = {};
#pragma unroll 1
      for (int word = share; word < plan_.words; word += plan_.shares) {
        const unsigned* first = faces() + row * face_pitch_ + word * columns_ + x;
        const unsigned* last = first + plan_.window_x - 1;
        // A count may outgrow 16 bits, so the upper one is also summed alone.
        unsigned both = 0, upper = 0;
#pragma unroll 4
        for (int i = 0; i < plan_.window_x - 1; ++i) {
          both += first[i];
          upper += first[i] >> 16;
        }
#pragma unroll
        for (int i = 0; i < segment; ++i) {
          const unsigned entering = last[i], leaving = i == 0 ? 0 : first[i - 1];
          both += entering - leaving;
          upper += (entering >> 16) - (leaving >> 16);
          const unsigned lower = both - (upper << 16);
          sums[i] += __ldg(plan_.terms + lower) + __ldg(plan_.terms + upper);
          points[i] += lower + upper;
        }
      }
#pragma unroll
      for (int i = 0; i < segment; ++i) {
        const auto low = static_cast<unsigned>(sums[i]);
        const bool carries = atomicAdd(total(low_sum, row) + x + i, low) > ~low;
        atomicAdd(total(high_sum, row) + x + i, static_cast<unsigned>(sums[i] >> 32) + (carries ? 1 : 0));
        atomicAdd(total(point_count, row) + x + i, points[i]);
      }
    }
  }

  __device__ __forceinline__ void store(Index z) const {
    const int sharers = plan_.threads / width_, x = thread_index() % width_;
    if (thread_index() >= sharers * width_) return;
    for (int row = thread_index() / width_; row < rows_; row += sharers) {
      const auto take = [&](Total which) { return std::exchange(total(which, row)[x], 0); };
      slide_.sink.store(z, y_ + row, x_ + x, Index{take(high_sum)} << 32 | take(low_sum),
                        static_cast<int>(take(point_count)));
    }
  }

 private:
  enum Total { low_sum, high_sum, point_count };

  static __device__ __forceinline__ unsigned* faces() { return shared_memory<unsigned>(); }
  __device__ __forceinline__ unsigned* total(Total which, int row) const {
    return faces() + plan_.rows() * (face_pitch_ + which * sum_pitch_) + row * sum_pitch_;
  }

  const Slide& slide_;
  const Plan& plan_;
  Index y_, x_;
  int rows_, width_;
  int columns_ = plan_.columns(), face_pitch_ = plan_.face_pitch(), sum_pitch_ = plan_.sum_pitch();
};

__global__ void __launch_bounds__(most_threads, 1)
    by_boxes_kernel(Index first_block, const __grid_constant__ Slide slide, const __grid_constant__ Plan plan) {
  const Index block = first_block + blockIdx.x;
  const Index first = block / plan.tiles.x / plan.tiles.y * plan.stretch;
  const Index end = min(first + plan.stretch, slide.outputs.z);
  const Tile tile(slide, plan, block / plan.tiles.x % plan.tiles.y * plan.rows(),
                  block % plan.tiles.x * plan.width);
  __syncthreads();
  for (int z = 0; z < plan.window_z; ++z) tile.count_plane<false>(first + z);
  for (Index z = first;; ++z) {
    __syncthreads();
    tile.accumulate_rows<false>();
    __syncthreads();
    tile.sum_faces();
    __syncthreads();
    tile.store(z);
    if (z + 1 == end) break;
    tile.accumulate_rows<true>();
    __syncthreads();
    tile.count_plane<true>(z + plan.window_z);
  }
}

int tuned(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr && *text != 0 ? std::atoi(text) : otherwise;
}

struct Estimate {
  Plan plan;
  double block_cycles, cycles;
};

/// Completes a plan that has its tile.
Estimate estimate(const DeviceProperties& device, const Box& outputs, Plan plan) {
  const int tasks = plan.rows() * plan.segments();
  plan.shares = std::clamp(plan.threads / tasks, 1, plan.words);
  const auto words_each = static_cast<int>(ceil_div(plan.words, plan.shares));
  plan.shares = static_cast<int>(ceil_div(plan.words, words_each));
  const double count_cycles = 0.15 * plan.columns() * (plan.window_y + 1.5 * (plan.rows() - 1)) + 300;
  const double word_cycles = (0.04 * plan.window_x + 2.5) * max(tasks * plan.shares, plan.threads / 2);
  const double step_cycles = 1500 + 2 * count_cycles + 0.15 * (plan.rows() - 1) * plan.words * plan.columns() +
                             (words_each + 1) * word_cycles + 0.6 * plan.rows() * plan.width;
  const double start_steps = plan.window_z * count_cycles / step_cycles + 1;
  plan.tiles = {1, ceil_div(outputs.y, plan.rows()), ceil_div(outputs.x, plan.width)};
  const int side_by_side = min(most_threads / plan.threads, device.shared_bytes / (4 * plan.shared_words() + 1024));
  const Index slots = Index{device.multiprocessors} * max(side_by_side, 1);
  plan.stretch = best_stretch(outputs.z, plan.tiles.size(), slots, start_steps,
                              static_cast<Index>(max(8e6 / step_cycles, start_steps)));
  plan.tiles.z = ceil_div(outputs.z, plan.stretch);
  const double block_cycles = (static_cast<double>(plan.stretch) + start_steps) * step_cycles;
  return {plan, block_cycles,
          block_cycles * static_cast<double>(ceil_div(plan.tiles.size(), device.multiprocessors))};
}

std::optional<Estimate> best_tile(const DeviceProperties& device, const Box& window, const Slide& slide) {
  std::optional<Estimate> best;
  Plan plan{.words = static_cast<int>(ceil_div(slide.missing, 2)),
            .window_z = static_cast<int>(window.z),
            .window_y = static_cast<int>(window.y),
            .window_x = static_cast<int>(window.x),
            .threads = tuned("TK_THREADS", most_threads)};
  const int only = tuned("TK_ROWS", -1);
  for (; plan.rows() <= warp_size && plan.rows() / 2 < slide.outputs.y; ++plan.rows_log2) {
    if (only >= 0 && plan.rows_log2 != only) continue;
    int tried = 0;
    for (Index parts = ceil_div(slide.outputs.x, plan.threads); tried < 3; parts += 1 + parts / 4) {
      plan.width = static_cast<int>(ceil_div(slide.outputs.x, parts));
      if (plan.columns() <= plan.threads && 4 * plan.shared_words() <= min(device.shared_bytes, 1024 * tuned("TK_KB", 999))) {
        const Estimate found = estimate(device, slide.outputs, plan);
        if (!best || found.cycles < best->cycles) best = found;
        ++tried;
      }
      if (plan.width <= segment) break;
    }
  }
  return best;
}

}  // namespace

bool slide_by_boxes(Executor& executor, const Stencil& stencil, const Slide& slide) {
  const Box& window = stencil.widths;
  if (stencil.points != window.size() || window.z * window.y > 0xffff || window.x > most_threads ||
      slide.missing == 0 || slide.missing > 4096)
    return false;
  const DeviceProperties& device = executor.gpu().properties();
  auto best = best_tile(device, window, slide);
  // The other kernels take a sixth of a cycle for each label that enters or leaves a window.
  const double others = static_cast<double>(slide.outputs.size()) / device.multiprocessors *
                        (2.0 * static_cast<double>(stencil.runs.size()) + 4) / 6;
  const int forced = tuned("TK_BOXES", -1);
  if (!best || forced == 0 || (forced < 0 && best->cycles > others)) return false;
  if (tuned("TK_SAY", 0))
    printf("[rows %d width %d shares %d stretch %d blocks %d kb %d est %.2f] ", best->plan.rows(), best->plan.width, best->plan.shares,
           int(best->plan.stretch), int(best->plan.tiles.size()), best->plan.shared_words() / 256, best->cycles / 1.98e6), fflush(stdout);

  const auto terms = executor.scratch<Index>(stencil.points + 1);
  gpu::map(executor, {1, 1, stencil.points + 1}, GatherTerms{slide.sink.terms, terms.get()});
  Plan& plan = best->plan;
  plan.terms = terms.get();
  launch(executor.gpu(), by_boxes_kernel,
         {plan.tiles.size(), plan.threads, {0, 1.5 * best->block_cycles}, 4 * plan.shared_words(), 1, false, most_threads / plan.threads}, slide, plan);
  return true;
}

}  // namespace twinkern::jobs::entropy
