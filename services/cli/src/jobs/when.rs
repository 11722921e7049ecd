//! A time as people type it: how long ago, or a date or time on their own clock.

use std::str::FromStr;

use anyhow::Context;
use jiff::{
    ZonedDateTime,
    civil::{Date, DateTime, Time},
    tz::TimeZone,
};
use plimsoll_protocol::{Seconds, Timestamp};

/// A moment, or a whole day.
#[derive(Debug, Clone, Copy)]
pub(super) struct When {
    pub first: Timestamp,
    pub last: Timestamp,
}

fn stamp(time: jiff::Timestamp) -> Timestamp {
    Timestamp::from_unix_millis(time.as_millisecond().try_into().unwrap_or(0))
}

impl When {
    fn at(time: Timestamp) -> Self {
        Self {
            first: time,
            last: time,
        }
    }

    fn day(day: Date, zone: &TimeZone) -> Option<Self> {
        let start = day.to_zoned_datetime(zone.clone()).ok()?;
        Some(Self {
            first: stamp(start.timestamp()),
            last: stamp(start.end_of_day().ok()?.timestamp()),
        })
    }

    fn read(text: &str, now: &ZonedDateTime) -> Option<Self> {
        let zone = now.time_zone();
        let local = |time: DateTime| Some(Self::at(stamp(zone.to_timestamp(time).ok()?)));
        if text.contains(':') {
            return (text.parse().ok().map(stamp).map(Self::at))
                .or_else(|| local(text.parse().ok()?))
                .or_else(|| local(now.date().to_datetime(text.parse::<Time>().ok()?)));
        }
        match text {
            "today" => Self::day(now.date(), zone),
            "yesterday" => Self::day(now.date().yesterday().ok()?, zone),
            // A date would also be read out of `2027-01-02T14`.
            _ if let Ok(day) = text.parse()
                && text.len() <= "2027-01-02".len() =>
            {
                Self::day(day, zone)
            }
            _ => {
                let Seconds(ago) = text.parse().ok()?;
                Some(Self::at(stamp(now.timestamp().checked_sub(ago).ok()?)))
            }
        }
    }
}

impl FromStr for When {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Self::read(text.trim(), &ZonedDateTime::now()).context(
            "write how long ago, as in 2h or 7d, or a time, as in 2027-01-31, \
             '2027-01-31 14:30', 14:30 or yesterday",
        )
    }
}

/// To the second, on the caller's clock.
pub(super) fn local(time: Timestamp) -> String {
    let exact = jiff::Timestamp::from_millisecond(time.unix_millis() as i64);
    let local = exact.map(|exact| exact.to_zoned_datetime(TimeZone::system()));
    local.map_or_else(
        |_| time.to_string(),
        |local| local.strftime("%F %T").to_string(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_local_unless_it_has_an_offset_and_a_date_is_the_whole_day() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = "2027-03-29T10:00:00Z"
            .parse::<jiff::Timestamp>()
            .unwrap()
            .to_zoned_datetime(zone);
        for (text, first) in [
            ("2h", "2027-03-29T08:00:00.000Z"),
            ("90", "2027-03-29T09:58:30.000Z"),
            ("09:30", "2027-03-29T07:30:00.000Z"),
            ("today", "2027-03-28T22:00:00.000Z"),
            ("20270102", "2027-01-01T23:00:00.000Z"),
            ("2027-01-02 14:30", "2027-01-02T13:30:00.000Z"),
            ("2027-01-02T14:30:05-05:00", "2027-01-02T19:30:05.000Z"),
            ("2027-01-02T14:30:05.250Z", "2027-01-02T14:30:05.250Z"),
            ("1900-01-01", "1970-01-01T00:00:00.000Z"),
        ] {
            assert_eq!(
                When::read(text, &now).unwrap().first.to_string(),
                first,
                "{text}"
            );
        }
        // The clocks went forward on that day.
        for text in ["yesterday", "2027-03-28"] {
            let day = When::read(text, &now).unwrap();
            assert_eq!(day.first.to_string(), "2027-03-27T23:00:00.000Z");
            assert_eq!(day.last.to_string(), "2027-03-28T21:59:59.999Z");
        }
        for bad in [
            "",
            "01/02/2027",
            "2027-02-30",
            "2027-01-02T14",
            "25:00",
            "-1h",
            "3M",
        ] {
            assert!(When::read(bad, &now).is_none(), "{bad}");
        }
    }
}
