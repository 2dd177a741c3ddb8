#include <stdio.h>

int add(int a, int b);

int main(void) {
  printf("%d\n", add(2, 3));
}
