/// Reductions in pieces. A piece is a block of whole rows or, where rows are too long for that, a segment of
/// them. Segments are a power of two long, so each is a subtree of reduce/ordered_sum.hpp, and the bits stay
/// the same.
#pragma once

#include <any>

#include "exec/pipeline.hpp"
#include "reduce/reduce.hpp"

namespace twinkern {

/// Carries sums from one segment to the next. Each segment must make the same reductions in the same order.
class Carry {
 public:
  /// Of the first reading, which sums. The second finishes the rows from those sums.
  void start_segment(Index number, bool last) { start(Relay::keep, number, last); }
  void start_finishing() { start(Relay::give, 0, false); }

  template <Where On, class Op>
  void reduce(Executor& executor, RowSet rows, const Op& op) {
    using Sums = std::vector<typename Op::Sum>;
    if (next_ == trees_.size()) trees_.emplace_back(std::vector<Sums>());
    auto& levels = std::any_cast<std::vector<Sums>&>(trees_[next_++]);
    const auto on_device = relay_ == Relay::give ? executor.upload(levels.at(0))
                                                 : executor.scratch<typename Op::Sum>(rows.count());
    rows.relay = relay_;
    rows.relayed = on_device.get();
    twinkern::reduce<On>(executor, rows, op);
    if (relay_ == Relay::give) return;
    Sums sums = executor.download(on_device.get(), rows.count());
    for (Index carry = number_; last_ ? !levels.empty() : carry % 2 == 1; carry /= 2, levels.pop_back()) {
      for (Index row = 0; row < rows.count(); ++row) sums[row] = op.merge(levels.back()[row], sums[row]);
    }
    levels.push_back(std::move(sums));
  }

 private:
  void start(Relay relay, Index number, bool last) {
    relay_ = relay;
    number_ = number;
    last_ = last;
    next_ = 0;
  }

  std::vector<std::any> trees_;
  std::size_t next_ = 0;
  Relay relay_ = Relay::none;
  Index number_ = 0;
  bool last_ = false;
};

/// `carry` is null where rows are whole.
template <Where On = Where::both, class Op>
void reduce(Executor& executor, const RowSet& rows, const Op& op, Carry* carry) {
  carry != nullptr ? carry->reduce<On>(executor, rows, op) : reduce<On>(executor, rows, op);
}

struct RowArray {
  ConstArrayView view;
  std::vector<int> axes;  ///< Of the whole problem, for each of its own; an extent of 1 is broadcast.
  bool written = false;
  int working_bytes = 0;  ///< For each element, beside itself.
};

class RowBlocks {
 public:
  using Views = std::vector<ArrayView>;
  /// Gets a view for each array, where the segment starts in the rows, and the carry.
  using Work = std::function<void(const Views&, Index, Carry*)>;

  /// Rows lie along `axis`, from `first` on for as long as `shape` says. The first array is the main input.
  RowBlocks(Executor& executor, const Shape& shape, int axis, Index first, std::vector<RowArray> arrays);

  /// Of the views that `work` gets, those of arrays that lie along the rows have data only if the rows are
  /// whole.
  void for_each(const std::function<void(const Views&)>& work);

  // These are for the present block.
  bool rows_are_whole() const { return !segments_; }
  /// One pass over the rows, or two if it `rewrites` them.
  void pass(bool rewrites, const Work& work);
  /// The first sample of each row of the main input, on the device.
  ArrayView first_samples() const;

 private:
  bool lies_along(const RowArray& array) const;
  Region region_in(const RowArray& array, const Region& region) const;
  std::vector<Region> regions(const Region& region, bool of_segments) const;
  std::vector<Flow> flows(const Shape& room, bool of_segments) const;
  Views joined(const Views& views, bool of_segments) const;
  void plan(PieceGrid& grid) const;

  Executor& executor_;
  int axis_;
  Index first_, segment_length_ = 0;
  std::vector<RowArray> arrays_;
  PieceGrid blocks_;
  std::optional<Pipeline> segments_;
  Region block_;
  Views views_;
};

}  // namespace twinkern
