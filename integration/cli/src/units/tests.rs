use super::*;

#[track_caller]
fn same<T: FromStr<Err = UnitError> + PartialEq + fmt::Debug>(expected: T, spellings: &[&str]) {
    for text in spellings {
        assert_eq!(text.parse::<T>().as_ref(), Ok(&expected), "{text}");
    }
}

#[track_caller]
fn refused<T: FromStr<Err = UnitError> + fmt::Debug>(cause: &str, spellings: &[&str]) {
    for text in spellings {
        let message = text.parse::<T>().expect_err(text).to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn usual_spellings_agree() {
    same(Size(1500), &["1500", "1,500", "1 500 B", "1_500 bytes", "1.5KB", "1,5 kB", "1.5e3"]);
    same(Size(4 << 20), &["4MiB", "4 mib", "4Mi", " 4096\u{a0}KiB "]);
    same(Size(12_000_000), &["12 MB", "12mb", "12,000,000", "12 MByte"]);
    same(
        BitRate(25_000_000_000),
        &["25Gbit", "25 Gbps", "25gbps", "25G", "25 Gb/s", "25 GBit/s", "25GbE", "3.125 GB/s"],
    );
    same(Time(6_000), &["6us", "6\u{b5}s", "6 \u{3bc}s", "6 usecs", "0,006 ms", "6e-6s", "6000ns"]);
    same(Time(90_000_000_000), &["90s", "1.5min", "90 seconds"]);
    same(Time(0), &["0", "0ms"]);
    same(Probability(0.001), &["0.001", "1e-3", "0.1%", "0,1 %", ".001"]);
    same(Count(100_000), &["100000", "100,000", "100k", "1e5", "0.1M"]);
    same(CallRate(2.5e6), &["2500000", "2.5M", "2.5 M/s", "2500k rps"]);
}

#[test]
fn what_could_mean_two_things_is_refused() {
    refused::<Size>("ambiguous", &["4M", "64k", "12Mb", "1,500 KB"]);
    refused::<BitRate>("ambiguous", &["25", "25GB", "25 GBPS"]);
    refused::<Time>("ambiguous", &["10", "5m", "1,500ms"]);
    refused::<Probability>("10% or 0.1", &["10"]);
}

#[test]
fn nonsense_gets_its_cause() {
    refused::<Size>("start with a number", &["", "MB", "nan", "inf", "1.2.3"]);
    refused::<Size>("negative", &["-1"]);
    refused::<Size>("too large", &["1e30", "1e999"]);
    refused::<Size>("whole", &["1.5"]);
    refused::<Size>("grouped", &["1 2", "1.000,5"]);
    refused::<Size>("none of", &["4 Mbit", "4é", "4e"]);
    refused::<BitRate>("above zero", &["0Gbit"]);
    refused::<Probability>("above 100%", &["101%", "250"]);
}

#[test]
fn what_is_shown_parses_back() {
    for text in ["0 B", "1501 B", "128 KB", "4 MiB", "12 MB"] {
        assert_eq!(text.parse::<Size>().unwrap().to_string(), text);
    }
    assert_eq!("2.5 Gbit/s".parse::<BitRate>().unwrap().to_string(), "2.5 Gbit/s");
    assert_eq!("100 µs".parse::<Time>().unwrap().to_string(), "100 µs");
    assert_eq!("7%".parse::<Probability>().unwrap().to_string(), "7%");
    assert_eq!("2 M calls/s".parse::<CallRate>().unwrap().to_string(), "2 M calls/s");
}

#[test]
fn files_may_hold_text_or_numbers() {
    let read: (Size, Size, Probability) = serde_json::from_str(r#"["1KiB", 32, 0.5]"#).unwrap();
    assert_eq!(read, (Size(1024), Size(32), Probability(0.5)));
    assert!(serde_json::from_str::<Time>("5").unwrap_err().to_string().contains("ambiguous"));
}
