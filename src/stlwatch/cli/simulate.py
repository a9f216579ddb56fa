"""stlwatch simulate"""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from stlwatch.cli.common import connection
from stlwatch.cli.common.options import SystemName, check_output
from stlwatch.cli.common.printing import counted, say
from stlwatch.errors import InputError


def simulate(
    context: Context,
    system: SystemName,
    streams: Annotated[int, Option(help="How many streams.")] = 100,
    steps: Annotated[int, Option(help="Samples in each.")] = 60,
    fault: Annotated[str | None, Option(help="A fault to inject; `--fault list` names them.")] = None,
    out: Annotated[
        Path | None, Option(help="A .jsonl, .csv, .tsv or .parquet file, perhaps with .gz; - is standard output.")
    ] = None,
    kafka: connection.Brokers = None,
    topic: connection.Topic = None,
    partitions: Annotated[int, Option(min=1, max=1024, help="For a topic that it has to create.")] = 1,
    fault_share: Annotated[float, Option(help="The share of streams that are faulty.")] = 1.0,
    fault_from_stream: Annotated[int, Option(help="The first stream that may be faulty.")] = 0,
    fault_from_step: Annotated[int, Option(help="The step of each at which the fault begins.")] = 0,
    noise: Annotated[float, Option(help="Healthy sensor noise, as a share of each signal's deviation.")] = 0.0,
    lockstep: Annotated[bool, Option("--lockstep", help="Start all streams together, not one a period.")] = False,
    decisions: Annotated[bool, Option("--decisions", help="Also write what the controller decided.")] = False,
    start: Annotated[float, Option(help="The time of the first sample.")] = 0.0,
    seed: Annotated[int, Option(help="The random seed.")] = 0,
    rate: Annotated[float | None, Option(min=0.001, help="Samples a second, onto Kafka. [as fast as it can]")] = None,
    config: connection.Config = None,
    compression: connection.Compression = None,
) -> None:
    """Simulate a fleet, healthy or not, into a file or onto Kafka."""
    from stlwatch.monitor.inputs.formats.writers import MESSAGES_AT_ONCE, fleet_frame, messages, write_frame
    from stlwatch.monitor.storage.atomic import replacing
    from stlwatch.simulators.catalog import load_system
    from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

    loaded = load_system(system)
    if loaded.simulator is None:
        raise InputError(f"{loaded.name} has no simulator; use a recording of it")
    if fault == "list":
        say(*(f"{name}: {each.description}" for name, each in loaded.faults.items()))
        return
    if decisions and not loaded.decisions:
        raise InputError(f"{loaded.name} takes no decisions; leave out --decisions")
    if out and kafka:
        raise InputError("give either --out FILE or --kafka HOST:PORT")
    if fault is None and (fault_share, fault_from_stream, fault_from_step) != (1, 0, 0):
        raise InputError("--fault-share, --fault-from-stream and --fault-from-step need a --fault; see --fault list")
    plan = FleetPlan(
        streams=streams,
        steps=steps,
        seed=seed,
        lockstep=lockstep,
        noise=noise,
        fault=fault,
        fault_share=fault_share,
        fault_from_stream=fault_from_stream,
        fault_from_step=fault_from_step,
        start=start,
    )
    if str(out) == "-":
        # Written by polars, a closed pipe would be an error, not a quiet end.
        for part in fleet_frame(loaded, simulate_fleet(loaded, plan), decisions).iter_slices(MESSAGES_AT_ONCE):
            sys.stdout.write(part.write_ndjson())
    elif out is not None:
        check_output(out, loaded.file)
        with replacing(out) as file:
            write_frame(fleet_frame(loaded, simulate_fleet(loaded, plan), decisions), out, file)
    else:
        import asyncio

        from stlwatch.monitor.kafka.cluster import Cluster
        from stlwatch.monitor.kafka.settings import KafkaSettings
        from stlwatch.monitor.service.settings import ServiceSettings

        if not (kafka or config or os.environ.get("STLWATCH_KAFKA")):
            raise InputError("give either --out FILE or --kafka HOST:PORT")
        of_service = ServiceSettings.model_fields.keys() - KafkaSettings.model_fields.keys()
        settings = KafkaSettings.gather(config, context.params, ignoring=of_service)
        frame, topic = fleet_frame(loaded, simulate_fleet(loaded, plan), decisions), settings.topic
        asyncio.run(Cluster(settings).publish(messages(frame), partitions, rate))
    say(f"wrote {streams * steps:,} samples from {counted(streams, 'stream')} to {out or topic}", to_error=True)
