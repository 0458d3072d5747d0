"""Certificates for a test's own etcd."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Optional


@dataclass(frozen=True)
class Identity:
    ca_file: Path
    cert_file: Path
    key_file: Path


class Authority:
    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self._directory = directory
        self._own = self._make("authority", "-addext", "basicConstraints=critical,CA:TRUE",
                               "-addext", "keyUsage=critical,keyCertSign")

    def _make(self, name: str, *options: object) -> Identity:
        made = Identity(self._directory / "authority.crt", self._directory / f"{name}.crt",
                        self._directory / f"{name}.key")
        subprocess.run(
            ["openssl", "req", "-config", "/dev/null", "-x509", "-days", "2", "-nodes", "-newkey",
             "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", made.cert_file, "-keyout",
             made.key_file, "-subj", f"/O={self._directory.name}/CN={name}", *map(str, options)],
            check=True, capture_output=True)
        return made

    def issue(self, name: str, address: Optional[str] = None) -> Identity:
        """With an address it is a server's. That is a client's too: the gateway calls etcd."""
        extensions = [f"subjectAltName=IP:{address}", "extendedKeyUsage=serverAuth,clientAuth"] \
            if address else ["extendedKeyUsage=clientAuth"]
        return self._make(name, "-CA", self._own.cert_file, "-CAkey", self._own.key_file,
                          *(word for each in extensions for word in ("-addext", each)))
