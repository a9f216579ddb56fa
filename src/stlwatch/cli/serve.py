"""stlwatch serve"""

import logging
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from stlwatch.cli.common import connection, options
from stlwatch.cli.common.tuning import tune_process


def serve(
    context: Context,
    system: options.SystemName,
    kafka: connection.Brokers = None,
    topic: connection.Topic = None,
    config: connection.Config = None,
    group: Annotated[str | None, Option(help="The consumer group. [stlwatch.SYSTEM.TOPIC]")] = None,
    baseline: options.BaselineFile = None,
    state: Annotated[Path | None, Option(help="Where events and checkpoints go. [in the user's state folder]")] = None,
    host: Annotated[str | None, Option(help="The address to answer HTTP on. [127.0.0.1]")] = None,
    port: Annotated[int | None, Option(help="Its port. [8000]")] = None,
    token_file: connection.TokenFile = None,
    read_token_file: Annotated[
        Path | None, Option(help="Holds the token for reading, needed off loopback; or set STLWATCH_READ_TOKEN.")
    ] = None,
    anyone_can_read: Annotated[
        bool | None, Option("--anyone-can-read", help="Ask for no token to read, even off loopback.")
    ] = None,
    log_format: Annotated[str | None, Option(metavar="json|text", help="[text on a terminal, else json]")] = None,
    explain: Annotated[
        str | None, Option(metavar="all|none", help="Which changes of decision to explain. [all]")
    ] = None,
    workers: Annotated[int | None, Option(help="Processes that search, of about 280 MB each. [1]")] = None,
    engine: Annotated[str | None, Option(metavar="batched|rtamt", help="What evaluates anchors. [batched]")] = None,
    column: options.Columns = None,
    time_format: options.TimeFormat = None,
    schema_registry: Annotated[str | None, Option(metavar="URL", help="For Avro, Protobuf and JSON Schema.")] = None,
    false_alarm_every: options.FalseAlarmEvery = None,
    keep_events: Annotated[int | None, Option(help="How many events of each type are kept. [1000000]")] = None,
    keep_hours: Annotated[float | None, Option(help="How long an event is kept. [no limit]")] = None,
    idle_seconds: Annotated[float | None, Option(help="A stream silent for so long is forgotten. [a day]")] = None,
    events_topic: Annotated[str | None, Option(help="Where events go. [stlwatch.events]")] = None,
    dead_letter_topic: Annotated[
        str | None, Option(help="Where undecodable records go. [stlwatch.dead-letters]")
    ] = None,
    shared_topic: Annotated[str | None, Option(help="For anchors and baselines. [stlwatch.shared]")] = None,
    checkpoint_topic: Annotated[str | None, Option(help="For partitions that move. [stlwatch.checkpoints]")] = None,
    session_seconds: Annotated[float | None, Option(help="How soon a dead instance is replaced. [10]")] = None,
    compression: connection.Compression = None,
    security_protocol: connection.Protocol = None,
    tls_ca_file: connection.CaFile = None,
    tls_cert_file: connection.CertFile = None,
    tls_key_file: connection.KeyFile = None,
    tls_key_password_file: connection.KeyPasswordFile = None,
    sasl_mechanism: connection.Mechanism = None,
    sasl_username: connection.Username = None,
    sasl_password_file: connection.PasswordFile = None,
    oauth_token_url: connection.OAuthUrl = None,
    oauth_scope: connection.OAuthScope = None,
    oauth_extension: connection.OAuthExtensions = None,
    precision: options.Precision = None,
    risk: options.Risk = None,
    margin: options.Margin = None,
    terms: options.Terms = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
) -> None:
    """Monitor a Kafka topic, with a dashboard, an HTTP API and metrics."""
    import asyncio

    from stlwatch.monitor.core.engine import Engine
    from stlwatch.monitor.core.settings import EngineSettings
    from stlwatch.monitor.live.live_monitor import LiveMonitor, LiveSettings
    from stlwatch.monitor.live.stop_signals import stop_on_signals
    from stlwatch.monitor.service.logs import start_logging
    from stlwatch.monitor.service.service import Service
    from stlwatch.monitor.service.settings import ServiceSettings
    from stlwatch.monitor.web import server
    from stlwatch.monitor.web.access import Readers
    from stlwatch.simulators.catalog import load_system

    settings = ServiceSettings.gather(config, context.params)
    # Now, so that a bad certificate is refused before a baseline is learned.
    settings.client_options()
    loaded = options.with_input(load_system(system), settings.column, settings.time_format)
    token, read_token = settings.tokens()
    readers = Readers(read_token, settings.anyone_can_read)
    engine_settings = EngineSettings(**settings.model_dump(include={*EngineSettings.model_fields}, exclude_none=True))
    search = settings.model_dump(include={*options.SearchSettings.model_fields}, exclude_none=True)
    with server.listen(settings.host, settings.port) as listener:
        approved, baseline_file = options.obtain_baseline(loaded, settings.baseline)
        searching = options.search_settings(approved.manifest.settings, search)
        live = LiveMonitor(
            Engine(approved, engine_settings),
            LiveSettings(baseline_file, settings.explain == "all", settings.workers, searching, settings),
        )
        service = Service(live, settings)
        tune_process()
        start_logging(settings.log_format)
        logging.getLogger("stlwatch").info("answering on http://%s:%d", settings.host, listener.getsockname()[1])

        async def until_signalled() -> None:
            stop = stop_on_signals()
            async with server.answering(live, listener, token, readers):
                await service.run(stop)

        with closing(live):
            asyncio.run(until_signalled())
