/// How the threads of a GPU share a pass over lines. A CPU without SIMD runs the same code, a thread at a
/// time.
#pragma once

#include "poisson/direct/lines.hpp"

namespace twinkern::jobs::poisson {

/// The tile of a block as one thread sees it: one complex line, shared with the rest of its team.
struct PairTile : Team {
  using Value = double;
  struct Places {
    Index re, im;
  };

  /// A team's buffer is interleaved with those of the block's other teams.
  struct Buffer {
    Complex<double>* first;
    int stride;

    TWINKERN_SHARED Complex<double>& operator[](int i) const { return first[i * stride]; }
  };

  /// `number` is the real part's line. A line that has no partner is paired with itself.
  template <class LineOf>
  TWINKERN_SHARED PairTile(const LinePass& pass, const Team& team, Index number, const LineOf& line_of)
      : Team(team) {
    has_re = number < pass.lines;
    has_im = number + pairs_per_group < pass.lines;
    re = line_of(min(number, pass.lines - 1));
    im = has_im ? line_of(number + pairs_per_group) : re;
  }

  TWINKERN_SHARED Index group() const { return re.number / lines_per_group; }

  template <class F>
  TWINKERN_SHARED Places locate(const F& offset_of) const {
    return {offset_of(re), offset_of(im)};
  }
  TWINKERN_SHARED Places places_in(const Strided& array, Index item) const {
    return {array.offset(item, re.z, re.y, 0), array.offset(item, im.z, im.y, 0)};
  }
  template <class F>
  TWINKERN_SHARED bool any(const F& holds_for) const {
    return holds_for(re) || holds_for(im);
  }
  template <class F>
  TWINKERN_SHARED Complex<double> gather(const F& value_of) const {
    return {value_of(re), value_of(im)};
  }
  /// With 0 for a missing partner.
  template <class F>
  TWINKERN_SHARED Complex<double> gather_existing(const F& value_of) const {
    return {value_of(re), has_im ? value_of(im) : 0};
  }
  /// `to` has a place for each complex line of the pass.
  TWINKERN_SHARED void store_pairs(const Complex<double>& value, Complex<double>* to) const {
    if (has_re) to[count_pairs(re.number)] = value;
  }
  TWINKERN_SHARED Complex<double> fetch(const double* values, const Places& places) const {
    return {values[places.re], values[places.im]};
  }

  TWINKERN_SHARED void load(const Strided& from, const Places& places, int count, const Buffer& to) const {
    each(count, [&](int j) TWINKERN_INLINED {
      const Index along = j * from.strides.x;
      to[j] = has_re ? Complex<double>{from.read(places.re + along), from.read(places.im + along)}
                     : Complex<double>{};
    });
  }

  /// The team does not wait afterwards.
  template <class F>
  TWINKERN_SHARED void store(const Strided& to, const Places& places, int count, const F& value_of) const {
    share(count, [&](int k) TWINKERN_INLINED {
      const Complex<double> value = value_of(k);
      if (has_re) to.write(places.re + k * to.strides.x, value.re);
      if (has_im) to.write(places.im + k * to.strides.x, value.im);
    });
  }

  Line re{}, im{};
  bool has_re = false, has_im = false;
};

/// A block has a team for each of its complex lines. Neighbouring threads are in different teams.
struct LineBlocks {
  /// With one thread in a team the threads need no barriers, and may run one after another.
  LineBlocks(const LinePass& pass, Index shared_bytes, int most_threads, int most_in_team) {
    // A team has a thread for each butterfly of radix 8. A block leaves shared memory for two others, unless
    // it would then hold too few lines to read a column in whole sectors.
    const Index per_pair = 2 * Index{pass.capacity()};
    const Index fit = shared_bytes / (per_pair * Index{sizeof(Complex<double>)});
    const Index butterflies = power_of_two_above(ceil_div(pass.capacity(), 8));
    const Index wanted = max(most_threads / 2 / butterflies, Index{pairs_per_group});
    const Index across = pass.from.strides.x == 1 && pass.to.strides.x == 1 ? 1 : 4;
    pairs = static_cast<int>(power_of_two_below(min(wanted, max(fit / 3, min(fit, across)))));
    team_size = static_cast<int>(
        min<Index>(min(most_threads / pairs, most_in_team), max<Index>(butterflies, 32 / pairs)));
    per_item = ceil_div(pass.groups() * pairs_per_group, pairs);
    elements = per_pair * pairs;
  }

  TWINKERN_SHARED int threads() const { return pairs * team_size; }

  /// `memory` has the block's `elements`.
  TWINKERN_SHARED void run_thread(const LinePass& pass, Index block, int thread,
                                  Complex<double>* memory) const {
    const int pair = thread % pairs;
    const PairTile tile(pass, {thread / pairs, team_size}, first_line_of(block % per_item * pairs + pair),
                        [&](Index number) TWINKERN_INLINED { return pass.line(number); });
    run_lines(pass, tile, block / per_item,
              Exchange<PairTile::Buffer>{{memory + pair, pairs}, {memory + elements / 2 + pair, pairs}});
  }

  int pairs, team_size;
  Index per_item;  ///< Blocks.
  Index elements;
};

}  // namespace twinkern::jobs::poisson
