"""What a user would write to watch ACAS Xu a sample at a time: onnxruntime, and an rtamt monitor for each anchor."""

import json

import numpy as np

from stlwatch.monitor.core.watchers.rtamt_monitors import RtamtMonitor
from stlwatch.networks.nnet import read_nnet
from stlwatch.networks.nnet_to_onnx import to_onnx
from stlwatch.networks.runtime import onnxruntime
from stlwatch.networks.weights import acas_xu_files


class PerSampleLoop:
    """It is spared a set of monitors per stream, which would take far longer to build."""

    def __init__(self, baseline):
        self.system = system = baseline.system
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        networks = [to_onnx(read_nnet(acas_xu_files()[f"{previous}_1"])) for previous in range(1, 6)]
        self.sessions = [onnxruntime.InferenceSession(network, options) for network in networks]
        columns = {signal.name: at for at, signal in enumerate(system.all_signals)}
        self.monitors = [
            (
                RtamtMonitor(anchor.condition, system.all_signals).specification(),
                {f"v{columns[term.signal]}": columns[term.signal] for term in anchor.condition.terms}.items(),
            )
            for anchor in (baseline.anchors * 2)[:30]
        ]

    def run(self, lines):
        system, sessions, advisories = self.system, self.sessions, {}
        for line in lines:
            record = json.loads(line)
            raw = np.array([[record[signal.name] for signal in system.signals]])
            scores = sessions[advisories.get(record["stream"], 0)].run(None, {"input": raw[:, :5].astype(np.float32)})
            advisories[record["stream"]] = scores[0].argmin()
            sample = system.with_derived(raw)[0].tolist()
            for monitor, variables in self.monitors:
                monitor.update(record["time"], [(name, sample[column]) for name, column in variables])
