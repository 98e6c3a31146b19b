// Compute kernels of the kind in PolyBench. The name of one comes on stdin. It prints its seconds and a checksum.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define N 500
#define FOR(i, from, to) for (int i = (from); i < (to); i++)

static double a[N][N], b[N][N], c[N][N], x[N], y[N];
static int path[N][N];

static void gemm(void) {
    FOR(turn, 0, 3) FOR(i, 0, N) FOR(k, 0, N) FOR(j, 0, N) c[i][j] += 1.5 * a[i][k] * b[k][j];
}

static void syrk(void) {
    FOR(turn, 0, 4) FOR(i, 0, N) FOR(k, 0, N) FOR(j, 0, i + 1) c[i][j] += a[i][k] * a[j][k];
}

static void atax(void) {
    FOR(turn, 0, 600) FOR(i, 0, N) {
        double sum = 0;
        FOR(j, 0, N) sum += a[i][j] * x[j];
        FOR(j, 0, N) y[j] += a[i][j] * sum;
    }
    FOR(j, 0, N) c[0][j] = y[j];
}

static void cholesky(void) {
    FOR(turn, 0, 12) FOR(i, 0, N) FOR(j, 0, i + 1) {
        double rest = i == j ? 4.0 * N : a[i][j];
        FOR(k, 0, j) rest -= c[i][k] * c[j][k];
        c[i][j] = i == j ? sqrt(rest) : rest / c[j][j];
    }
}

static void covariance(void) {
    FOR(turn, 0, 4) {
        FOR(j, 0, N) {
            y[j] = 0;
            FOR(i, 0, N) y[j] += a[i][j] / N;
        }
        FOR(i, 0, N) FOR(j, i, N) {
            double sum = 0;
            FOR(k, 0, N) sum += (a[k][i] - y[i]) * (a[k][j] - y[j]);
            c[i][j] = c[j][i] = c[i][j] + sum / (N - 1);
        }
    }
}

static void jacobi_2d(void) {
    FOR(turn, 0, 500) {
        FOR(i, 1, N - 1) FOR(j, 1, N - 1) c[i][j] = (a[i][j] + a[i][j - 1] + a[i][j + 1] + a[i - 1][j] + a[i + 1][j]) * 0.2;
        FOR(i, 1, N - 1) FOR(j, 1, N - 1) a[i][j] = (c[i][j] + c[i][j - 1] + c[i][j + 1] + c[i - 1][j] + c[i + 1][j]) * 0.2;
    }
}

static void seidel_2d(void) {
    FOR(turn, 0, 150) FOR(i, 1, N - 1) FOR(j, 1, N - 1) {
        double sum = 0;
        FOR(down, -1, 2) FOR(right, -1, 2) sum += a[i + down][j + right];
        c[i][j] = a[i][j] = sum / 9;
    }
}

static void floyd_warshall(void) {
    FOR(turn, 0, 2) {
        FOR(i, 0, N) FOR(j, 0, N) path[i][j] = 1 + (int)(999 * b[i][j]) + turn;
        FOR(k, 0, N) FOR(i, 0, N) FOR(j, 0, N) {
            int through = path[i][k] + path[k][j];
            path[i][j] = through < path[i][j] ? through : path[i][j];
        }
        FOR(i, 0, N) FOR(j, 0, N) c[i][j] += path[i][j];
    }
}

static const struct {
    const char *name;
    void (*run)(void);
} KERNELS[] = {
    {"gemm", gemm},           {"syrk", syrk},           {"atax", atax},
    {"cholesky", cholesky},   {"covariance", covariance}, {"jacobi-2d", jacobi_2d},
    {"seidel-2d", seidel_2d}, {"floyd-warshall", floyd_warshall},
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(void) {
    char name[32];
    if (scanf("%31s", name) != 1) {
        return EXIT_FAILURE;
    }
    FOR(i, 0, N) {
        x[i] = (double)i / N;
        FOR(j, 0, N) a[i][j] = (double)((i * j + 1) % N) / N, b[i][j] = (double)((i * (j + 2) + j) % N) / N, c[i][j] = 0;
    }
    FOR(at, 0, (int)(sizeof KERNELS / sizeof *KERNELS)) {
        if (strcmp(name, KERNELS[at].name) == 0) {
            double start = now(), sum = 0;
            KERNELS[at].run();
            double seconds = now() - start;
            FOR(i, 0, N) FOR(j, 0, N) sum += c[i][j];
            printf("%.6f %.6e\n", seconds, sum);
            return EXIT_SUCCESS;
        }
    }
    return EXIT_FAILURE;
}
