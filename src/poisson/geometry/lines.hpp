/// The grid lines along one axis, and what each passes through.
#pragma once

#include "exec/parallel.hpp"
#include "poisson/geometry/mesh.hpp"

namespace twinkern::electrostatics {

/// A free point of the grid, or a stretch of metal. Links join each to the next.
struct Stop {
  double low, high;
  Index node;                              ///< Negative for metal.
  int conductor;                           ///< Of metal.
  double low_cosine = 1, high_cosine = 1;  ///< Between the line and the surface's normal.
};

/// Two conductors that meet.
struct Contact {
  int first, second;
  Vec at;
};

/// One material of a line, up to `end`.
struct Layer {
  double end;
  double permittivity;  ///< Negative in metal.
  Vec normal;           ///< Of the interface at its end.
};

struct Interval {
  double low, high;
};

/// The mean permittivity of the layers in series over each interval, without metal; NaN if there is only
/// that. Along r, each is weighted as a ring.
void in_series(const std::vector<Layer>& layers, const std::vector<Interval>& intervals, bool radial,
               std::vector<double>& means);

class Lines {
 public:
  /// Leaves out the bodies that are `modelled`.
  Lines(const Scene& scene, const Mesh& mesh, const std::vector<char>& modelled, int axis);

  Index count() const { return mesh_.size() / mesh_.axes[axis_].size(); }
  Index grain() const { return 16384 / mesh_.axes[axis_].size() + 1; }
  Index pieces() const { return ceil_div(count(), grain()); }

  /// Calls `visit(line, piece)` on each. The lines of a piece come in order, on one thread.
  template <class Visit>
  void for_each(Executor& executor, const Visit& visit) const;

  /// One line at a time, with the memory that it needs.
  class Line {
   public:
    explicit Line(const Lines& lines) : lines_(lines) {}
    void move_to(Index number);

    Index node(Index i) const { return first_ + i * stride_; }
    const Vec& point() const { return point_; }
    /// Of its control volumes' faces. Along r, 2 pi r is left out.
    double area() const { return area_; }
    /// The wall that it runs in.
    int wall() const { return wall_; }
    bool has_dielectrics() const;

    /// The stretches of metal on the line, sorted and disjoint.
    const std::vector<Stop>& metal(std::vector<Contact>* contacts = nullptr);
    /// With the walls at its ends, given the conductor that holds each point of the grid.
    const std::vector<Stop>& stops(const std::vector<int>& owners);
    /// The materials along a parallel line through the same control volumes. Curved surfaces are taken where
    /// this line itself meets them, so that no flux leaks round a thin layer.
    const std::vector<Layer>& layers(const Vec& through);
    /// For each interval: the harmonic mean along each of several parallel lines, averaged over the face.
    const std::vector<double>& permittivities(const std::vector<Interval>& intervals);

   private:
    struct Strip {
      double middle, measure;
    };

    /// The extent of its control volumes along another axis.
    Interval face(int across) const;
    /// Whether a body has a flat side there, or is tiny.
    bool varies_across(const Body& body, int across) const;
    /// Parts of the face along another axis, with no flat interface within any.
    std::vector<Strip> strips(int across) const;

    const Lines& lines_;
    std::span<const int> bodies_;
    Index first_ = 0, stride_ = 0;
    Vec point_{};
    double area_ = 0;
    int wall_ = no_conductor;
    std::vector<Chord> chords_;
    std::vector<Stop> metal_, stops_;
    std::vector<Layer> layers_, spare_;
    std::vector<double> means_, sums_, weights_;
  };

 private:
  const Scene& scene_;
  const Mesh& mesh_;
  int axis_, inner_, outer_;   ///< Lines are numbered with `inner_` fastest.
  std::vector<Index> starts_;  ///< Into `bodies_`, for each line.
  std::vector<int> bodies_;    ///< Those whose bounds meet a line's control volumes.
};

template <class Visit>
void Lines::for_each(Executor& executor, const Visit& visit) const {
  const Executor::Stage preparing(executor);
  parallel_for(executor, count(), grain(), [&](Index begin, Index end) {
    Line line(*this);
    for (Index number = begin; number < end; ++number) {
      line.move_to(number);
      visit(line, begin / grain());
    }
  });
}

template <class T>
std::vector<T> joined(const std::vector<std::vector<T>>& pieces) {
  std::vector<T> all;
  for (const std::vector<T>& piece : pieces) all.insert(all.end(), piece.begin(), piece.end());
  return all;
}

}  // namespace twinkern::electrostatics
