"""How to reach a cluster. Settings come from flags, else the environment, else a file."""

import re
import ssl
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from stlwatch.errors import InputError, first_problem
from stlwatch.monitor.kafka.oauth import OAuthTokens


def _address(text: str) -> str:
    for server in text.split(","):
        parts = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", server.strip(), re.ASCII)
        if not parts or not 0 < int(parts[1]) < 65536:
            # The text is not repeated, as a URL may hold a password.
            raise ValueError("this is not a Kafka address; write HOST:PORT, as in localhost:9092")
    return text


def _topic_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,249}", name, re.ASCII) or name in (".", ".."):
        raise ValueError(f'"{name}" cannot name a topic; use letters, digits, ".", "_" and "-"')
    return name


def _token_url(url: str) -> str:
    if not re.fullmatch(r"(https://[\w.-]+|http://(localhost|127\.0\.0\.1))(:\d{1,5})?(/[!-~]*)?", url, re.ASCII):
        raise ValueError("the client's secret goes there, so it must be an https:// address, with no user in it")
    return url


def _pairs(value: object) -> object:
    """A file may give a table, and the environment pairs separated by commas."""
    if isinstance(value, dict):
        return [f"{field}={name}" for field, name in value.items()]
    return value.split(",") if isinstance(value, str) else value


def _extension(pair: str) -> str:
    if not re.fullmatch(r"[A-Za-z]+=[ -~]+", pair):
        raise ValueError("write NAME=VALUE, as in logicalCluster=lkc-1")
    return pair


Pairs = BeforeValidator(_pairs)
TopicName = Annotated[str, AfterValidator(_topic_name)]
Lower = BeforeValidator(lambda value: str(value).lower())
Upper = BeforeValidator(lambda value: str(value).upper())


def secret(value: SecretStr | None, file: Path | None) -> str | None:
    if file:
        try:
            return file.read_text(encoding="utf-8-sig").rstrip("\r\n") or None
        except UnicodeDecodeError:
            raise InputError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    return value.get_secret_value() if value else None


class KafkaSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STLWATCH_",
        env_ignore_empty=True,
        frozen=True,
        enable_decoding=False,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    kafka: Annotated[str, BeforeValidator(lambda v: ",".join(v) if type(v) is list else v), AfterValidator(_address)]
    topic: TopicName = "stlwatch.samples"
    compression: Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"], Lower] = "none"
    security_protocol: Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], Upper] | None = None
    """None is the safest that the other settings ask for."""
    tls_ca_file: FilePath | None = None
    tls_cert_file: FilePath | None = None
    tls_key_file: FilePath | None = None
    tls_key_password: SecretStr | None = None
    tls_key_password_file: FilePath | None = None
    sasl_mechanism: Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], Upper] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: FilePath | None = None
    oauth_token_url: Annotated[str, AfterValidator(_token_url)] | None = None
    oauth_scope: str | None = None
    oauth_extension: Annotated[list[Annotated[str, AfterValidator(_extension)]], Pairs] = Field(default_factory=list)

    @classmethod
    def gather(cls, config: Path | None, options: Mapping[str, Any], ignoring: Collection[str] = ()) -> Self:
        """`options` are a command's, given or not. `ignoring` names what the file may hold for another command."""
        filed = {name: value for name, value in _read(config).items() if name not in ignoring} if config else {}
        flags = {name: options[name] for name in cls.model_fields if options.get(name) not in (None, (), [])}
        environment = EnvSettingsSource(cls)()
        if "kafka" not in (values := filed | environment | flags):
            raise InputError("no broker is named; give --kafka HOST:PORT")
        try:
            return cls(**values)
        except ValidationError as error:
            if not (location := error.errors()[0]["loc"]):
                raise InputError(first_problem(error)) from None
            name, problem = str(location[0]), first_problem(error).partition(": ")[2]
            places = {
                f"--{name.replace('_', '-')}": flags,
                f"STLWATCH_{name.upper()}": environment,
                f"{config}: {name}": filed,
            }
            place = next(place for place, source in places.items() if name in source)
            raise InputError(
                f"{place}: {problem if name in cls.model_fields else 'there is no such setting'}"
            ) from None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        has_password = bool(self.sasl_password or self.sasl_password_file)
        is_oauth = self.sasl_mechanism == "OAUTHBEARER"
        if (self.oauth_token_url or self.oauth_scope or self.oauth_extension) and not is_oauth:
            raise ValueError("the OAuth settings need --sasl-mechanism OAUTHBEARER")
        if is_oauth and not self.oauth_token_url:
            if not has_password:
                raise ValueError("OAUTHBEARER needs --oauth-token-url, or a token in --sasl-password-file")
        elif self.protocol.startswith("SASL") and not (self.sasl_username and has_password):
            raise ValueError("SASL needs --sasl-username, and STLWATCH_SASL_PASSWORD or --sasl-password-file")
        if (self.sasl_username or has_password) and not self.protocol.startswith("SASL"):
            raise ValueError(f"{self.protocol} would not use the SASL name and password; choose SASL_SSL")
        if (self.tls_ca_file or self.tls_cert_file) and not self.protocol.endswith("SSL"):
            raise ValueError(f"{self.protocol} would not use the TLS files; choose SSL or SASL_SSL")
        return self

    @property
    def protocol(self) -> str:
        if self.security_protocol:
            return self.security_protocol
        if self.sasl_username or self.sasl_mechanism == "OAUTHBEARER":
            return "SASL_SSL"
        return "SSL" if self.tls_ca_file or self.tls_cert_file else "PLAINTEXT"

    @property
    def servers(self) -> list[str]:
        return [server.strip() for server in self.kafka.split(",")]

    def oauth_tokens(self) -> OAuthTokens:
        return OAuthTokens(
            self.oauth_token_url,
            self.sasl_username or "",
            lambda: secret(self.sasl_password, self.sasl_password_file) or "",
            self.oauth_scope,
            dict(pair.split("=", 1) for pair in self.oauth_extension),
        )

    def client_options(self) -> dict[str, Any]:
        """Files are read at each call, so that a renewed secret serves the next connection."""
        return {
            "client_id": "stlwatch",
            "security_protocol": self.protocol,
            "ssl_context": self._tls() if self.protocol.endswith("SSL") else None,
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.sasl_username,
            "sasl_plain_password": secret(self.sasl_password, self.sasl_password_file),
        }

    def _tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.tls_ca_file)
            if self.tls_cert_file:
                password = secret(self.tls_key_password, self.tls_key_password_file) or ""
                context.load_cert_chain(self.tls_cert_file, self.tls_key_file, password)
        except ssl.SSLError as error:
            raise InputError(f"cannot use the TLS files ({error}); give PEM files, and the key's password") from error
        return context


def _read(config: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{config}: not TOML in UTF-8: {error}") from error
    settings = {name.lower().replace("-", "_"): value for name, value in table.items()}
    for name, value in settings.items():
        if isinstance(value, str) and (name.endswith("_file") or name in ("baseline", "state")):
            settings[name] = config.parent / Path(value).expanduser()
    return settings
