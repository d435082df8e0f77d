"""Public regression streams, read from $STREAMCP_DATA or ../shared/data."""

import csv
import gzip
import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

FOLDER = Path(os.environ.get("STREAMCP_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")

_ELECTRICITY_START = datetime(1996, 5, 7, tzinfo=UTC).timestamp()


def _time_of(row: dict[str, str]) -> datetime | None:
    if "dteday" in row:
        return datetime.fromisoformat(row["dteday"]).replace(hour=int(row["hr"]))
    if "year" in row:
        return datetime(*(int(row[part]) for part in ("year", "month", "day", "hour")))
    if "Date" in row:
        return datetime.strptime(f"{row['Date']} {row['Time']}", "%d/%m/%Y %H:%M:%S")
    text = row.get("timestamp") or row.get("pickup")
    return datetime.fromisoformat(text) if text else None


@dataclass(frozen=True)
class Stream:
    name: str
    file: str
    target: str
    features: Sequence[str] = ()
    lags: Sequence[int] = ()
    order_by: str | None = None
    delimiter: str = ","

    def rows(self) -> list[dict[str, str]]:
        """In order. Rows without a label are left out."""
        path = FOLDER / self.file
        with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as lines:
            table = csv.DictReader(lines, delimiter=self.delimiter)
            rows = [row for row in table if row[self.target] not in ("", "NA", "-200", "-200,0")]
        if field := self.order_by:
            rows.sort(key=lambda row: row[field])
        return rows

    def times(self) -> list[float] | None:
        """In seconds since 1970, for a stream that has any."""
        rows = self.rows()
        if "period" in rows[0]:  # half hours in a row. Its dates are scaled, and out of order
            return [_ELECTRICITY_START + 1800.0 * at for at in range(len(rows))]
        found = [_time_of(row) for row in rows]
        return None if None in found else [time.replace(tzinfo=UTC).timestamp() for time in found]

    def examples(self) -> Iterator[tuple[dict[str, float], float]]:
        past: deque[float] = deque(maxlen=max(self.lags, default=0))
        for row in self.rows():
            x = {name: float(row[name]) for name in self.features}
            x |= {f"lag {lag}": past[-lag] for lag in self.lags if lag <= len(past)}
            y = float(row[self.target].replace(",", "."))
            past.append(y)
            yield x, y


_CALENDAR = ("season", "yr", "mnth", "hr", "holiday", "weekday", "workingday")
_BIKE = (*_CALENDAR, "weathersit", "temp", "atemp", "hum", "windspeed")
STREAMS = (
    Stream("bike", "bike_hour.csv.gz", "cnt", _BIKE),
    Stream("bike with lags", "bike_hour.csv.gz", "cnt", _BIKE, (1, 2, 24)),
    Stream("electricity", "elec2.csv.gz", "nswdemand", ("period",), (1, 2, 48)),
    Stream("Beijing air", "beijing_pm25.csv", "pm2.5", ("DEWP", "TEMP", "PRES", "Iws"), (1,)),
    Stream("machine temperature", "nab_machine_temperature.csv.gz", "value", (), (1, 2)),
    Stream("taxi", "taxis.csv.gz", "fare", ("passengers", "distance"), order_by="pickup"),
)
# No setting was chosen on these. Keep it so.
_WINE = ("Volatile Acidity", "Residual Sugar", "Free Sulfur Dioxide", "Density", "pH", "Sulphates", "Alcohol")
HELD_OUT = (
    Stream("carbon monoxide", "AirQualityUCI.csv", "CO(GT)", lags=(1, 2, 24), delimiter=";"),
    Stream("white wine", "winequality-white.csv", "Quality", _WINE),
)
_MARKET = ("period", "nswprice", "nswdemand", "vicprice", "vicdemand", "transfer")
PRICE_MOVES = Stream("electricity prices", "elec2.csv.gz", "class", _MARKET)


def require_files() -> None:
    files = {stream.file for stream in (*STREAMS, *HELD_OUT, PRICE_MOVES)}
    if absent := sorted(file for file in files if not (FOLDER / file).is_file()):
        print(f"{FOLDER} lacks {', '.join(absent)}; set STREAMCP_DATA to their folder", file=sys.stderr)
        sys.exit(2)
