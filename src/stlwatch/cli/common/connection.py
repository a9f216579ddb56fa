"""Options of the commands that reach Kafka. Passwords have none, since other users can read a command line."""

from pathlib import Path
from typing import Annotated

from typer import Option

Config = Annotated[
    Path | None,
    Option(envvar="STLWATCH_CONFIG", help="A TOML file of options. STLWATCH_<OPTION> overrides it, and a flag both."),
]
Brokers = Annotated[str | None, Option(metavar="HOST:PORT", help="The brokers, separated by commas.")]
Topic = Annotated[str | None, Option(help="The topic of samples. [stlwatch.samples]")]
Compression = Annotated[str | None, Option(help="Of what it writes: none, gzip, snappy, lz4 or zstd. [none]")]
Protocol = Annotated[
    str | None, Option(help="PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL. [the safest that the other options imply]")
]
CaFile = Annotated[Path | None, Option(help="The brokers' certificate authority, in PEM. [the system's]")]
CertFile = Annotated[Path | None, Option(help="This client's certificate.")]
KeyFile = Annotated[Path | None, Option(help="Its key.")]
KeyPasswordFile = Annotated[Path | None, Option(help="Holds the key's password; or set STLWATCH_TLS_KEY_PASSWORD.")]
Mechanism = Annotated[str | None, Option(help="PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER. [PLAIN]")]
Username = Annotated[str | None, Option(help="The SASL user, or the OAuth client's id.")]
PasswordFile = Annotated[Path | None, Option(help="Holds the SASL password; or set STLWATCH_SASL_PASSWORD.")]
OAuthUrl = Annotated[
    str | None, Option(metavar="URL", help="Gives OAuth tokens. [none: the SASL password is itself the token]")
]
OAuthScope = Annotated[str | None, Option(help="The scope to ask a token for.")]
OAuthExtensions = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Sent to the broker with the token.")]
TokenFile = Annotated[Path | None, Option(help="Holds the token for calls that change things; or set STLWATCH_TOKEN.")]
