name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  wheel:
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13"]
    runs-on: ubuntu-24.04
    # An older system, so that the wheel needs an older glibc.
    container: nvidia/cuda:13.0.1-devel-ubuntu22.04
    timeout-minutes: 120
    env:
      CXX: g++-12
      CUDAHOSTCXX: g++-12
    steps:
      - run: apt-get update -qq && apt-get install -y -qq git g++-12
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: tools/release-wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.python }}
          path: wheelhouse/*.whl
