"""stlwatch simulate"""

from pathlib import Path
from typing import Annotated

from typer import Option

from stlwatch.cli.options import DEFAULT_TOPIC, SystemName, TopicName, check_output
from stlwatch.cli.printing import counted, say
from stlwatch.errors import InputError


def simulate(
    system: SystemName,
    streams: Annotated[int, Option(help="How many streams.")] = 100,
    steps: Annotated[int, Option(help="Samples in each.")] = 60,
    fault: Annotated[str | None, Option(help="A fault to inject; `--fault list` names them.")] = None,
    out: Annotated[Path | None, Option(help="A .jsonl, .csv or .parquet file to write.")] = None,
    kafka: Annotated[str | None, Option(metavar="HOST:PORT", help="A broker to publish to.")] = None,
    topic: TopicName = DEFAULT_TOPIC,
    partitions: Annotated[int, Option(min=1, max=1024, help="For a topic that it has to create.")] = 1,
    fault_share: Annotated[float, Option(help="The share of streams that are faulty.")] = 1.0,
    fault_from_stream: Annotated[int, Option(help="The first stream that may be faulty.")] = 0,
    fault_from_step: Annotated[int, Option(help="The step of each at which the fault begins.")] = 0,
    noise: Annotated[float, Option(help="Healthy sensor noise, as a share of each signal's deviation.")] = 0.0,
    lockstep: Annotated[bool, Option("--lockstep", help="Start all streams together, not one a period.")] = False,
    decisions: Annotated[bool, Option("--decisions", help="Also write what the controller decided.")] = False,
    start: Annotated[float, Option(help="The time of the first sample.")] = 0.0,
    seed: Annotated[int, Option(help="The random seed.")] = 0,
) -> None:
    """Simulate a fleet, healthy or not, into a file or onto Kafka."""
    from stlwatch.monitor.adapters.fleets import fleet_frame, messages, write_frame
    from stlwatch.simulators.catalog import load_system
    from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

    loaded = load_system(system)
    if fault == "list":
        say(*(f"{name}: {each.description}" for name, each in loaded.faults.items()))
        return
    if (out is None) == (kafka is None):
        raise InputError("give either --out FILE or --kafka HOST:PORT")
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
    if out is not None:
        check_output(out)
        write_frame(fleet_frame(loaded, simulate_fleet(loaded, plan), decisions), out)
    elif kafka is not None:
        import asyncio

        from stlwatch.monitor.adapters.kafka import Topic, publish

        target = Topic(kafka, topic)
        asyncio.run(publish(target, messages(fleet_frame(loaded, simulate_fleet(loaded, plan), decisions)), partitions))
    say(f"wrote {streams * steps:,} samples from {counted(streams, 'stream')} to {out or topic}", to_error=True)
