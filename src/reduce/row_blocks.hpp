/// Reductions in pieces. A piece is a block of whole rows or, where rows are too long for that, a segment of
/// them. Segments are a power of two long, so each is a subtree of reduce/ordered_sum.hpp, and the bits stay
/// the same.
#pragma once

#include "base/errors.hpp"
#include "exec/pipeline.hpp"
#include "reduce/reduce.hpp"

namespace twinkern {

/// Carries sums from one segment to the next. Each segment must make the same reductions in the same order.
class Carry {
 public:
  using Bytes = std::vector<std::byte>;

  /// Of the first reading, which sums. The second finishes the rows from those sums. If the segment's `sums`
  /// are known, it is not read; it must then make only one reduction.
  void start_segment(Index number, bool last, const Bytes* sums = nullptr) {
    start(Relay::keep, number, last, sums);
  }
  void start_finishing() { start(Relay::give, 0, false, nullptr); }
  /// Of the first reduction, after the last segment.
  const Bytes& totals() const { return trees_.at(0).at(0); }

  /// Calls `compute(rows)` with their relay set. `op` merges the sums of earlier and later segments.
  template <class Op, class Compute>
  void relay(Executor& executor, RowSet rows, const Op& op, const Compute& compute) {
    using Sum = typename Op::Sum;
    if (next_ == trees_.size()) trees_.emplace_back();
    std::vector<Bytes>& levels = trees_[next_++];
    const Index bytes = rows.count() * Index{sizeof(Sum)};
    Scratch<std::byte> on_device;
    if (known_ == nullptr) {
      on_device = relay_ == Relay::give ? executor.upload(levels.at(0)) : executor.scratch<std::byte>(bytes);
      rows.relay = relay_;
      rows.relayed = on_device.get();
      compute(rows);
      if (relay_ == Relay::give) return;
    } else if (std::ssize(*known_) != bytes) {
      bad_value(executor.operation(), "readings has the sums of other rows or of another function");
    }
    Bytes stored = known_ != nullptr ? *known_ : executor.download(on_device.get(), bytes);
    auto* sums = reinterpret_cast<Sum*>(stored.data());
    for (Index carry = number_; last_ ? !levels.empty() : carry % 2 == 1; carry /= 2, levels.pop_back()) {
      const auto* earlier = reinterpret_cast<const Sum*>(levels.back().data());
      for (Index row = 0; row < rows.count(); ++row) sums[row] = op.merge(earlier[row], sums[row]);
    }
    levels.push_back(std::move(stored));
  }

 private:
  void start(Relay relay, Index number, bool last, const Bytes* known) {
    relay_ = relay;
    number_ = number;
    last_ = last;
    known_ = known;
    next_ = 0;
  }

  std::vector<std::vector<Bytes>> trees_;  ///< For each reduction, the levels of a SumTree for all its rows.
  std::size_t next_ = 0;
  Relay relay_ = Relay::none;
  Index number_ = 0;
  bool last_ = false;
  const Bytes* known_ = nullptr;
};

/// `carry` is null where rows are whole.
template <Where On = Where::both, class Op>
void reduce(Executor& executor, const RowSet& rows, const Op& op, Carry* carry) {
  const auto compute = [&](const RowSet& relayed) { reduce<On>(executor, relayed, op); };
  carry != nullptr ? carry->relay(executor, rows, op, compute) : compute(rows);
}

struct RowArray {
  ConstArrayView view;
  std::vector<int> axes;  ///< Of the whole problem, for each of its own; an extent of 1 is broadcast.
  bool written = false;
  int working_bytes = 0;  ///< For each element, beside itself.
};

/// Rows that come a segment at a time.
class SegmentedRows {
 public:
  using Views = std::vector<ArrayView>;
  /// Gets a view for each array, where the segment starts in the rows, and the carry.
  using Work = std::function<void(const Views&, Index, Carry*)>;

  /// One pass over the rows, or two if it `rewrites` them.
  virtual void pass(bool rewrites, const Work& work) = 0;
  /// The first sample of each row of the main input, on the device.
  virtual ConstArrayView first_samples() const = 0;

 protected:
  ~SegmentedRows() = default;
};

class RowBlocks final : public SegmentedRows {
 public:
  /// Rows lie along `axis`, from `first` on for as long as `shape` says. The first array is the main input.
  RowBlocks(Executor& executor, const Shape& shape, int axis, Index first, std::vector<RowArray> arrays);

  /// Of the views that `work` gets, those of arrays that lie along the rows have data only if the rows are
  /// whole.
  void for_each(const std::function<void(const Views&)>& work);

  // These are for the present block.
  bool rows_are_whole() const { return !segments_; }
  void pass(bool rewrites, const Work& work) override;
  ConstArrayView first_samples() const override;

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
