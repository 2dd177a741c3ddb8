int gemm();
