/// A box window and up to some hundreds of labels: the counts are running sums, as in Perreault and Hébert's
/// median filter (2007), so that a point costs about the same in any window.
///
/// A block takes a tile of a few rows along z. For each row and column it keeps the histogram of the window's
/// y-z face, two 16-bit counts to a word. While labels enter and leave, a row holds its difference from the
/// row before, so a label changes at most two rows. Threads then sum the faces along x, each for a segment of
/// a row and a share of the words. A window that is flat in y is usually turned, so that the rows lie along
/// z.
#include "entropy/gpu/kernels.cuh"

namespace twinkern::jobs::entropy {
namespace {

using namespace gpu;

// Two blocks of 512 threads ran no faster (H100, 256^3, 2 to 64 labels).
constexpr int threads = 1024;
/// Odd, so that neighbouring segments start in different banks.
constexpr int segment = 9;

/// Neighbouring labels that a thread loads at once.
constexpr int quad = 4;
/// As a shift count it moves the increment out of its word, so that nothing is added.
constexpr std::uint16_t missing_label = 0x8000;

struct Plan {
  int window_z, window_y, window_x;
  int words;             ///< Of a histogram.
  int rows_log2, width;  ///< Outputs of a tile.
  int segments;          ///< Of a row.
  int shares;            ///< Threads that share the words of a segment.
  /// In words of shared memory: from a word of the histograms to the next, from a row's faces to the next
  /// row's, and the same for its totals.
  int word_pitch, face_pitch, total_pitch;
  Index stretch;
  Box tiles;
  NarrowLabels labels;
  const Index* terms;
  int nodes;  ///< How many TermNodes; 0 if the terms are looked up.

  TWINKERN_SHARED int rows() const { return 1 << rows_log2; }
  /// The rows whose segments a warp sums. With no more than eight, rows start at multiples of four words.
  TWINKERN_SHARED int warp_rows_log2() const { return min(rows_log2, 3); }
  TWINKERN_SHARED int shared_words() const { return 4 * nodes + rows() * (face_pitch + 3 * total_pitch); }

  void set_width(int outputs) {
    // So that a warp's rows and segments all start in different banks.
    const auto padded = [&](int length) {
      return length + ((segment * (warp_size >> warp_rows_log2()) - length) & (warp_size - 1));
    };
    width = outputs;
    segments = static_cast<int>(ceil_div(width, segment));
    word_pitch = static_cast<int>(round_up(width + window_x - 1, warp_size));
    face_pitch = padded(words * word_pitch + segment);
    total_pitch = padded(segments * segment);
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
    for (int i = thread_index(); i < plan.nodes; i += threads)
      shared_memory<TermNode>()[i] = TermNode::numbered(i);
    for (int i = 4 * plan.nodes + thread_index(); i < plan.shared_words(); i += threads)
      shared_memory<unsigned>()[i] = 0;
  }

  /// Counts the labels of `planes` planes from `z`, and takes out those of the planes that leave.
  template <bool Leaves>
  __device__ __forceinline__ void count_planes(Index z, int planes) const {
    constexpr int batch = Leaves ? 3 : 6;
    const int quads = (width_ + plan_.window_x + quad - 2) / quad, sharers = threads / quads;
    const int sharer = thread_index() / quads, column = (thread_index() - sharer * quads) * quad;
    if (sharer >= sharers) return;
    const std::uint16_t* entering = plan_.labels.data + plan_.labels.strides.offset(z, y_, x_ + column);
    const std::uint16_t* leaving = entering - plan_.window_z * plan_.labels.strides.z;
    // The threads that share a column take the lines of all the planes in turn.
    const int plane_step = Leaves ? 0 : sharers / lines(), line_step = sharers - plane_step * lines();
    int plane = Leaves ? 0 : sharer / lines(), line = sharer - plane * lines();
    const auto is_left = [&] { return Leaves ? line < lines() : plane < planes; };
    const auto load = [&](const std::uint16_t* corner) {
      if (!is_left()) return uint2{no_labels, no_labels};
      const Box& strides = plan_.labels.strides;
      return __ldcg(reinterpret_cast<const uint2*>(
          corner + (plane * static_cast<unsigned>(strides.z) + line * static_cast<unsigned>(strides.y))));
    };
#pragma unroll 1
    while (is_left()) {
      uint2 entered[batch], left[batch];
      int taken[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        entered[i] = load(entering);
        if (Leaves) left[i] = load(leaving);
        taken[i] = line;
        line += line_step;
        const bool wraps = !Leaves && line >= lines();
        plane += plane_step + (wraps ? 1 : 0);
        line -= wraps ? lines() : 0;
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        count(entered[i], taken[i], column, 1);
        if (Leaves) count(left[i], taken[i], column, ~0U);
      }
    }
  }

  __device__ __forceinline__ void prefetch_plane(Index z) const {
    constexpr int per_fetch = 32;
    const int fetches = (width_ + plan_.window_x + per_fetch - 2) / per_fetch;
    const std::uint16_t* corner = plan_.labels.data + plan_.labels.strides.offset(z, y_, x_);
    // The lines beyond the rows are those of other blocks.
    for (int i = thread_index(); i < fetches << plan_.rows_log2; i += threads) {
      const int row = min(i & (plan_.rows() - 1), rows_ - 1) + plan_.window_y / 2;
      prefetch(corner + row * plan_.labels.strides.y + (i >> plan_.rows_log2) * per_fetch);
    }
  }

  /// Turns the rows' differences into histograms, or back.
  template <bool Back>
  __device__ __forceinline__ void accumulate_rows() const {
    if (rows_ == 1) return;
    for (int i = thread_index(); i < plan_.words * plan_.word_pitch / 4; i += threads) {
      auto* words = reinterpret_cast<Quad<unsigned>*>(faces()) + i;
      Quad<unsigned> before = *words;
#pragma unroll 4
      for (int row = 1; row < rows_; ++row) {
        words += plan_.face_pitch / 4;
        Quad<unsigned> held = *words;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          const unsigned changed = Back ? held.at[k] - before.at[k] : held.at[k] + before.at[k];
          before.at[k] = Back ? held.at[k] : changed;
          held.at[k] = changed;
        }
        *words = held;
      }
    }
  }

  /// Finds each window's sum of terms and number of points.
  template <bool Computes>
  __device__ __forceinline__ void sum_faces() const {
    const int segments = plan_.segments;
    for (int task = thread_index(); task < plan_.rows() * segments * plan_.shares; task += threads) {
      // The row changes fastest up to a warp's rows, then the segment, the rest of the row and the share.
      const int near = plan_.warp_rows_log2(), far = (task >> near) / segments;
      const int row = (task & ((1 << near) - 1)) + (far << near & (plan_.rows() - 1));
      const int share = far >> (plan_.rows_log2 - near), x = ((task >> near) - far * segments) * segment;
      if (row >= rows_ || x >= width_) continue;
      Index sums[segment] = {};
      unsigned points[segment] = {};
#pragma unroll 1
      for (int word = share; word < plan_.words; word += plan_.shares) {
        const unsigned* first = faces() + row * plan_.face_pitch + word * plan_.word_pitch + x;
        const unsigned* last = first + plan_.window_x - 1;
        // A count may outgrow 16 bits, so the upper one is also summed alone.
        unsigned both = 0, upper = 0;
        const unsigned* next = first;
        const auto add_groups = [&]<int Group>() {
          if (plan_.window_z * plan_.window_y * Group > 0xffff) return;
#pragma unroll 1
          for (; next + Group <= last; next += Group) {
            unsigned group = 0;
#pragma unroll
            for (int i = 0; i < Group; ++i) group += next[i];
            both += group;
            upper += group >> 16;
          }
        };
        add_groups.template operator()<12>();
        add_groups.template operator()<4>();
        add_groups.template operator()<1>();
#pragma unroll
        for (int i = 0; i < segment; ++i) {
          const unsigned entering = last[i], leaving = i == 0 ? 0 : first[i - 1];
          both += entering - leaving;
          upper += (entering >> 16) - (leaving >> 16);
          const unsigned lower = both - (upper << 16);
          sums[i] += term<Computes>(lower) + term<Computes>(upper);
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
    const int sharers = threads / width_, x = thread_index() % width_;
    if (thread_index() >= sharers * width_) return;
    for (int row = thread_index() / width_; row < rows_; row += sharers) {
      const auto take = [&](Total which) { return std::exchange(total(which, row)[x], 0); };
      slide_.sink.store(z, y_ + row, x_ + x, Index{take(high_sum)} << 32 | take(low_sum),
                        static_cast<int>(take(point_count)));
    }
  }

 private:
  enum Total { low_sum, high_sum, point_count };
  static constexpr unsigned no_labels = missing_label * 0x10001U;

  template <bool Computes>
  __device__ __forceinline__ Index term(unsigned count) const {
    if (!Computes) return __ldg(plan_.terms + count);
    const double real = count;
    return TermNode(shared_memory<TermNode>()[TermNode::number_for(real)]).term(real);
  }

  __device__ __forceinline__ unsigned* faces() const { return shared_memory<unsigned>() + 4 * plan_.nodes; }
  __device__ __forceinline__ unsigned* total(Total which, int row) const {
    return faces() + plan_.rows() * (plan_.face_pitch + which * plan_.total_pitch) + row * plan_.total_pitch;
  }
  __device__ __forceinline__ int lines() const { return rows_ + plan_.window_y - 1; }

  /// Adds a line to the first row whose window holds it, and subtracts it from the row after the last.
  __device__ __forceinline__ void count(uint2 labels, int line, int column, unsigned sign) const {
    if ((labels.x & labels.y) == no_labels) return;
    unsigned* joined = faces() + max(line + 1 - plan_.window_y, 0) * plan_.face_pitch + column;
    int words[quad];
    unsigned changes[quad];
#pragma unroll
    for (int i = 0; i < quad; ++i) {
      // Lanes eight apart take the labels in turn, so that all are in different banks.
      const int turn = (i + lane_index() / 8) % quad;
      const unsigned label = __byte_perm(labels.x, labels.y, 0x10 + 0x22 * turn);
      words[i] = (label & 0x7ffe) * (plan_.word_pitch / 2) + turn;
      changes[i] = __funnelshift_lc(0, sign, (label & (missing_label | 1)) * 16);
      atomicAdd(joined + words[i], changes[i]);
    }
    if (line + 1 >= rows_) return;
#pragma unroll
    for (int i = 0; i < quad; ++i)
      atomicAdd(faces() + (line + 1) * plan_.face_pitch + column + words[i], 0 - changes[i]);
  }

  const Slide& slide_;
  const Plan& plan_;
  Index y_, x_;
  int rows_, width_;
};

template <bool Computes>
__global__ void __launch_bounds__(threads, 1)
    by_boxes_kernel(Index first_block, const __grid_constant__ Slide slide,
                    const __grid_constant__ Plan plan) {
  const Index block = first_block + blockIdx.x;
  const Index first = block / plan.tiles.x / plan.tiles.y * plan.stretch;
  const Index end = min(first + plan.stretch, slide.outputs.z);
  const Tile tile(slide, plan, block / plan.tiles.x % plan.tiles.y * plan.rows(),
                  block % plan.tiles.x * plan.width);
  __syncthreads();
  tile.count_planes<false>(first, plan.window_z);
  for (Index z = first;; ++z) {
    if (z + 1 < end) {
      tile.prefetch_plane(z);
      tile.prefetch_plane(z + plan.window_z);
    }
    __syncthreads();
    tile.accumulate_rows<false>();
    __syncthreads();
    tile.template sum_faces<Computes>();
    __syncthreads();
    tile.store(z);
    if (z + 1 == end) break;
    tile.accumulate_rows<true>();
    __syncthreads();
    tile.count_planes<true>(z + plan.window_z, 1);
  }
}

struct Estimate {
  Plan plan;
  double block_cycles, cycles;
};

/// Completes a plan that has its tile. On an H100, 256^3 points of 2 to 256 labels take 1.1 to 1.4 times
/// these cycles.
Estimate estimate(const DeviceProperties& device, const Box& outputs, Plan plan) {
  const int tasks = plan.rows() * plan.segments;
  plan.shares = std::clamp(threads / tasks, 1, plan.words);
  const auto words_each = static_cast<int>(ceil_div(plan.words, plan.shares));
  plan.shares = static_cast<int>(ceil_div(plan.words, words_each));
  const double count_cycles = 0.15 * plan.word_pitch * (plan.window_y + 1.5 * (plan.rows() - 1)) + 300;
  const double word_cycles = (0.04 * plan.window_x + 2.5) * max(tasks * plan.shares, threads / 2);
  const double step_cycles = 1500 + 2 * count_cycles +
                             0.15 * (plan.rows() - 1) * plan.words * plan.word_pitch +
                             (words_each + 1) * word_cycles + 0.6 * plan.rows() * plan.width;
  // The first window is filled, and nothing follows the last.
  const double start_steps = max((plan.window_z - 2) * (count_cycles - 300) + 5000, 1000.0) / step_cycles;
  plan.tiles = {1, ceil_div(outputs.y, plan.rows()), ceil_div(outputs.x, plan.width)};
  plan.stretch = best_stretch(outputs.z, plan.tiles.size(), device.multiprocessors, start_steps,
                              static_cast<Index>(max(8e6 / step_cycles, start_steps) + 1));
  plan.tiles.z = ceil_div(outputs.z, plan.stretch);
  const double block_cycles = (static_cast<double>(plan.stretch) + start_steps) * step_cycles;
  return {plan, block_cycles,
          block_cycles * static_cast<double>(ceil_div(plan.tiles.size(), device.multiprocessors))};
}

std::optional<Estimate> best_tile(const DeviceProperties& device, const Box& window, const Box& outputs,
                                  Index labels) {
  std::optional<Estimate> best;
  Plan plan{.window_z = static_cast<int>(window.z),
            .window_y = static_cast<int>(window.y),
            .window_x = static_cast<int>(window.x),
            .words = static_cast<int>(ceil_div(labels, 2))};
  // Large counts are far apart in the table, and cost more to look up than to compute.
  if (window.size() > 1000 * labels && device.double_slowdown <= 2)
    plan.nodes = TermNode::number_for(static_cast<double>(window.size())) + 1;
  for (; plan.rows() <= warp_size && plan.rows() / 2 < outputs.y; ++plan.rows_log2) {
    int tried = 0;
    for (Index parts = ceil_div(outputs.x, threads); tried < 3; parts += 1 + parts / 4) {
      plan.set_width(static_cast<int>(round_up(ceil_div(outputs.x, parts), quad)));
      if (plan.word_pitch <= threads && 4 * plan.shared_words() <= device.shared_bytes) {
        const Estimate found = estimate(device, outputs, plan);
        if (!best || found.cycles < best->cycles) best = found;
        ++tried;
      }
      if (plan.width <= segment) break;
    }
  }
  return best;
}

}  // namespace

bool slide_by_boxes(Executor& executor, const Stencil& stencil, Slide slide, const LabelPass& pass) {
  const Box& window = stencil.widths;
  if (window.z * window.y > 0xffff || window.x > threads || slide.missing == 0 || slide.missing > 4096)
    return false;
  const DeviceProperties& device = executor.gpu().properties();
  auto best = best_tile(device, window, slide.outputs, slide.missing);
  // In a flat window a tile's rows may as well lie along z. It then has many, and takes few steps.
  const auto turned = [](const Box& box) { return Box{box.y, box.z, box.x}; };
  const auto other =
      window.y == 1 ? best_tile(device, turned(window), turned(slide.outputs), slide.missing) : std::nullopt;
  const bool turns = other && (!best || other->cycles < best->cycles);
  if (turns) best = other;
  // The other kernels take a sixth of a cycle for each label that enters or leaves a window, once it is
  // filled.
  const double others = static_cast<double>(slide.outputs.size()) / device.multiprocessors *
                            (2.0 * static_cast<double>(stencil.runs.size()) + 4) / 6 +
                        50.0 * stencil.points;
  if (!best || best->cycles > others) return false;

  Plan& plan = best->plan;
  plan.terms = stencil.values;
  plan.labels = write_narrow_labels(executor, stencil.padded(slide.outputs), pass, missing_label);
  if (turns) {
    for (Box* box : {&plan.labels.strides, &slide.outputs, &slide.sink.out_strides, &slide.sink.kept_strides})
      *box = turned(*box);
  }
  launch(executor.gpu(), plan.nodes > 0 ? by_boxes_kernel<true> : by_boxes_kernel<false>,
         {plan.tiles.size(), threads, {0, 1.5 * best->block_cycles}, 4 * plan.shared_words()}, slide, plan);
  return true;
}

}  // namespace twinkern::jobs::entropy
