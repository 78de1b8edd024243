/* A small MPI solver: heat along a rod. It reads heat.in, saves to heat.restart on SIGTERM, and goes on from there. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define CELLS 60

static volatile sig_atomic_t asked;
static void on_term(int number) { asked = 1; }

int main(int argc, char **argv) {
    signal(SIGTERM, on_term);
    MPI_Init(&argc, &argv);
    int rank, ranks, steps, pause_ms, stop = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    double rate, next[CELLS];
    struct { int step; double heat[CELLS + 2]; } state = {0, {1}};
    FILE *file = fopen("heat.in", "r");
    if (!file || fscanf(file, " solver { rate %lf steps %d pause_ms %d }", &rate, &steps, &pause_ms) != 3)
        MPI_Abort(MPI_COMM_WORLD, 1);
    if ((file = fopen("heat.restart", "r")) && fread(&state, sizeof state, 1, file) != 1) MPI_Abort(MPI_COMM_WORLD, 1);
    if (rank == 0) printf("first_step=%d\n", state.step), fflush(stdout);

    int share = CELLS / ranks;
    for (; state.step < steps && !stop; state.step++) {
        double *own = state.heat + 1 + rank * share;
        for (int n = 0; n < share; n++) next[n] = own[n] + rate * (own[n - 1] - 2 * own[n] + own[n + 1]);
        usleep(1000 * pause_ms); /* stands for a larger problem */
        MPI_Allgather(next, share, MPI_DOUBLE, state.heat + 1, share, MPI_DOUBLE, MPI_COMM_WORLD);
        int mine = asked; /* all stop at the same step, once every rank has had the signal */
        MPI_Allreduce(&mine, &stop, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    }
    if (rank == 0 && stop && (file = fopen("heat.new", "w"))) {
        if (fwrite(&state, sizeof state, 1, file) == 1 && fclose(file) == 0) rename("heat.new", "heat.restart");
    } else if (rank == 0) {
        printf("heat=%.17g size=%d\n", state.heat[5], ranks);
    }
    return MPI_Finalize();
}
