"""Runs a function on several ranks of torch.distributed, on loopback."""

import datetime
import multiprocessing
import os
import traceback

# Long, so that a test cannot pass by waiting for gloo to give up.
GROUP_TIMEOUT = datetime.timedelta(minutes=30)


def _serve(pipe):
    import torch.distributed as dist

    while task := pipe.recv():
        environment, function, arguments = task
        os.environ.clear()
        os.environ.update(environment)
        try:
            pipe.send(function(dist, *arguments))
        except Exception as error:
            error.trace = traceback.format_exc()
            pipe.send(error)


def _join(dist, backend, path, rank, size):
    if dist.is_initialized():
        dist.destroy_process_group()
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(backend, f"file://{path}", GROUP_TIMEOUT, size, rank)


class Ranks:
    """Processes that stay for many calls, as importing PyTorch is slow.

    A function takes torch.distributed and its arguments, and must be importable by name.
    """

    def __init__(self, size):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch", "torch.distributed"])
        self.size, self.pipes, self.processes = size, [], []
        for _ in range(size):
            ours, theirs = context.Pipe()
            self.processes.append(context.Process(target=_serve, args=[theirs], daemon=True))
            self.processes[-1].start()
            self.pipes.append(ours)
            theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.join()

    def join(self, path, backend="gloo", size=None):
        """Makes the first `size` processes the default group."""
        self.size = size or len(self.pipes)
        for rank in range(self.size):
            self.start_one(rank, _join, backend, path, rank, self.size)
        self.results()

    def start_one(self, rank, function, *arguments):
        self.pipes[rank].send((dict(os.environ), function, arguments))

    def start(self, function, *arguments):
        for rank in range(self.size):
            self.start_one(rank, function, *arguments)

    def outcomes(self, timeout=120):
        """Each rank's result or exception, and None for one that died."""
        outcomes = []
        for rank, pipe in enumerate(self.pipes[: self.size]):
            assert pipe.poll(timeout), f"rank {rank} hangs"
            try:
                outcomes.append(pipe.recv())
            except EOFError:
                outcomes.append(None)
        return outcomes

    def results(self):
        outcomes = self.outcomes()
        for outcome in outcomes:
            assert not isinstance(outcome, Exception), outcome.trace
        return outcomes

    def run(self, function, *arguments):
        self.start(function, *arguments)
        return self.results()
