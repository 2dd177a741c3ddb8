name: Build
on: push

jobs:
  build:
    strategy:
      matrix:
        gpus: [1, 2, 4]
    runs-on: mi300x-${{ matrix.gpus }}gpu
    steps:
      - uses: actions/checkout@v4
      - run: cmake -B build -G Ninja -D RANKS=${{ matrix.gpus }}
      - run: cmake --build build
      - run: build/all-reduce
