// Line charts, as inline SVG.
#pragma once

#include <string>
#include <vector>

namespace tenon::report {

struct Series {
  struct Point {
    double x, y;  // a y that is NaN leaves a gap
  };

  std::string name;
  std::vector<Point> points;
};

struct Axes {
  std::string x_name;
  std::string y_unit;
  bool from_zero = true;
};

// Empty if there is no point to draw.
std::string chart(const std::vector<Series>& all, const Axes& axes);

}  // namespace tenon::report
