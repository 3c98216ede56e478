use super::*;
use crate::sim::Scenario;

fn shares(bytes: impl AsRef<[u8]>) -> Vec<(u64, f64)> {
    let sizes = SizeDistribution::parse(bytes.as_ref()).unwrap();
    sizes.shares().iter().map(|(size, share)| (size.bytes(), *share)).collect()
}

fn rtts(bytes: impl AsRef<[u8]>, unit: Option<&str>) -> Vec<u64> {
    let trace = RttTrace::parse(bytes.as_ref(), unit).unwrap();
    trace.samples().iter().map(|sample| sample.rtt.nanos()).collect()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T, InputError>, line: usize, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.line() == Some(line) && error.to_string().contains(cause), "{error}");
}

#[test]
fn sizes_read_the_same_however_they_were_saved() {
    let expected = [(1_000, 0.75), (1_500_000, 0.25)];
    for text in [
        "size,weight\n1000,3\n1500000,1\n",
        "\u{feff}Size;Share\r\n1 KB;0,75\r\n1,5 MB;0,25\r\n;\r\n",
        "sep=;\nExport of 1 May\n\nnote;Size (KB);Percent\na, b;1;75\n;1500;25",
        "weight , size_bytes\r 25% , \"1,500,000\" \r75%,1e3\r",
        "size\tcdf\n1kB\t0.75\n1.5MB\t1\n",
        "# size cdf\n1 KB   75%\n1.5 MB   100%\n",
        "1000 0.75\n1500000 0.25\n",
        "size,count\n1KB,1\n1.5MB,1\nsize,count\n1KB,2\n7,0\n",
    ] {
        assert_eq!(shares(text), expected, "{text}");
        assert_eq!(shares(utf16(text)), expected, "{text}");
    }
}

#[test]
fn bad_sizes_get_their_line_and_cause() {
    for (text, line, cause) in [
        ("size,weight\n\n\n1K,1", 4, "ambiguous"),
        ("size,weight\n1KB,-1", 2, "not a weight"),
        ("size,weight\n1KB,0,5", 2, "3 cells"),
        ("size,weight\n1KB", 2, "column 2 is empty"),
        ("size,weight\n2GB,1", 2, "largest message"),
        ("size,cdf\n1KB,0.5\n2KB,0.4\n3KB,1", 3, "below"),
        ("size,cdf\n1KB,0.5\n2KB,0.9", 3, "must end at 1"),
        ("size,weight,cdf\n1KB,1,1", 1, "rename one"),
        ("foo,bar\n1KB,1", 1, "`size,weight`"),
    ] {
        refused(SizeDistribution::parse(text.as_bytes()), line, cause);
    }
}

#[test]
fn traces_read_the_same_however_they_were_saved() {
    for text in [
        "rtt_us\n351\n50.5",
        "RTT (µs)\r\n351\r\n50,5\r\n",
        "time [s];RTT in ms\n0;0,351\n1;0,0505",
        "351us\n50.5 μs\n",
        "host,rtt\na,351000ns\nb,50.5usec",
    ] {
        assert_eq!(rtts(text, None), [351_000, 50_500], "{text}");
    }
    for text in ["rtt_us\n1.400\n2,5\n1,250", "rtt_us\n\"1,400\"\n2.5\n1.250"] {
        assert_eq!(rtts(text, None), [1_400_000, 2_500, 1_250], "{text}");
    }
    assert_eq!(rtts(b"rtt (\xb5s)\n351", None), [351_000]);
    assert_eq!(rtts("351\n50.5", Some("us")), [351_000, 50_500]);
}

#[test]
fn bad_traces_get_their_line_and_cause() {
    for (text, line, cause) in [
        ("rtt\n351", 2, "--unit us"),
        ("rtt_us\n1\nfast", 3, "`fast`"),
        ("rtt_us\n1\n#DIV/0!", 3, "`#DIV/0!`"),
        ("rtt_us\n1,400", 2, "ambiguous"),
        ("rtt_us\n1\n-2", 3, "negative"),
        ("0,351\n1,50", 1, "header"),
        ("time_us,rtt_us\n5,1\n4,1", 3, "goes back"),
    ] {
        refused(RttTrace::parse(text.as_bytes(), None), line, cause);
    }
    assert!(RttTrace::parse(b"rtt_us\n", None).is_err());
}

#[test]
fn a_scenario_reads_the_same_however_it_was_saved() {
    let clean = "[network]\nrtt = '8us'\nlink_rate = '10Gbit'\n[[flow]]\nsize = 4096\n";
    let saved = "\u{feff}[network]\r\nrtt='0,008 ms'\r\nlink_rate\u{a0}= \"10 Gbps\"\r\n\
                 [[flow]]\r\n\tsize = '4 KiB'";
    let clean: Scenario = clean.parse().unwrap();
    assert_eq!(saved.parse().as_ref(), Ok(&clean));
    assert_eq!(Scenario::parse(&utf16(saved), read), Ok(clean));
}

#[test]
fn a_bad_scenario_gets_its_line_and_cause() {
    for (text, line, cause) in [
        ("[[flow]]\n\nsendrs = 2", 3, "unknown key `sendrs`"),
        ("future = 1\nversion = 2", 2, "version 1"),
        ("[network]\nrtt = 6\n[[flow]]", 2, "ambiguous"),
        ("[network]\nrtt = 6us\n[[flow]]", 2, "quoted"),
        ("[network]\n\nbuffer = 100\n[[flow]]", 3, "`buffer` must be from"),
        ("[[flow]]\n[[flow]]\nrack = 1", 3, "`rack`"),
        ("[[flow]]\nsenders = 'two'", 2, "a plain whole number"),
        ("[[flow]]\nsenders = 0", 2, "from 1 to 10000"),
        ("duration = '1ms'\nwarmup = '1ms'\n[[flow]]", 2, "shorter"),
        ("[[flow]]\nstart = '2ms'\nstop = '1ms'", 3, "after `start`"),
        ("[[flow]]\nrc3_levels = [4, 0]", 2, "level 2"),
        ("[[flow]]\nname = 'a'\n[[flow]]\nname = 'a'", 4, "twice"),
        ("[[receiver]]\nname = 'a'\n[[flow]]\nto = 'b'", 4, "`b`"),
        ("[[flow]]\n[[fault]]\nhosts = 'x'", 3, "`x`"),
        ("[[flow]]\nsizes = 'a.csv'", 2, "a.csv: line 2: `x` is not a size"),
    ] {
        refused(Scenario::parse(text.as_bytes(), |_| Ok("size,weight\nx,1".into())), line, cause);
    }
}
