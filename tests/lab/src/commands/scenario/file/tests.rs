use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

const PLAIN: &str =
    "# A story.\nup --nodes 4\nwriter db n4\ndrop n1 all --percent 20\nhold 1m30s writing db\n";

fn steps(text: &str) -> Vec<Step> {
    Scenario::parse("test", text).unwrap().lines.into_iter().map(|line| line.step).collect()
}

#[test]
fn a_file_reads_the_same_however_an_editor_saved_it() {
    let variants = [
        PLAIN.replace('\n', "\r\n"),
        format!("\u{feff}{PLAIN}"),
        PLAIN.replace(' ', "\t"),
        PLAIN.replace('\n', " \t\n\n  "),
        PLAIN.replace('\n', " # it's \"odd\n"),
        PLAIN.trim_end().to_owned(),
    ];
    assert_eq!(steps(PLAIN).len(), 4);
    for variant in variants {
        assert_eq!(steps(&variant), steps(PLAIN), "{variant:?}");
    }
    assert_eq!(Scenario::parse("test", "\u{feff}\r\n# A story. \r\nup\r\n").unwrap().summary, "A story.");
}

#[test]
fn a_mistake_is_told_with_its_line_and_cause() {
    let cases = [
        ("# nothing\n", 1, "there are no steps"),
        ("heal", 1, "the first step must be `up`"),
        ("up --zones 4", 1, "--zones must be from 1"),
        ("up --bare", 1, "needs fencepost"),
        ("up\n\nup", 3, "only one `up`"),
        ("up\npartiton n1", 2, "'partition'"),
        ("up\n./heal", 2, "unrecognized word"),
        ("up\npartition", 2, "<NODE>"),
        ("up\npartition n1 n4", 2, "unknown node n4"),
        ("up\ndrop n1 node2", 2, "unknown node \"node2\""),
        ("up\ndrop n1 n1", 2, "to itself"),
        ("up\nstop n1", 2, "expected `NODE kubelet`"),
        ("up\npower n1", 2, "only prints"),
        ("up\nwait 10", 2, "expected a duration"),
        ("up\nwait 0s", 2, "more than 0s"),
        ("up\npolicy --methods Power,Dog", 2, "Watchdog"),
        ("up\npolicy --max-unhealthy 101%", 2, "a percentage"),
        ("up\nwriter ../db n1", 2, "small letters"),
        ("up\nwriter db n1\nwriter db n2", 3, "already a writer"),
        ("up\nexpect", 2, "a condition is missing"),
        ("up\nexpect moved db", 2, "no earlier step starts a writer"),
        ("up\nexpect verdict n1 Dead", 2, "possible values"),
        ("up\nthaw-leader", 2, "no leader is frozen"),
        ("up\nrandom-faults", 2, "needs a writer"),
        ("up\nkubectl get 'pods", 2, "a quote is not closed"),
        ("# Old line endings would hide every step in this comment.\rup\rheal\r", 1, "control character"),
    ];
    for (text, line, words) in cases {
        let (number, cause) = Scenario::parse("test", text).unwrap_err();
        let cause = format!("{cause:#}");
        assert!(
            number == line && cause.contains(words) && !cause.contains('\n'),
            "{text:?}: {number}: {cause}"
        );
    }
}

fn word() -> impl Strategy<Value = String> {
    let known = "up policy writer expect hold wait drop stop kubectl moved power verdict n1 n64 all db 5s 255 \
                 -1 --nodes --spare-nodes --percent --help -h -- = # ' \" \\ . / 9999999999999999999h";
    prop_oneof![4 => select(known.split(' ').map(String::from).collect::<Vec<_>>()), 1 => "(?s).{0,6}"]
}

fn valid_line() -> impl Strategy<Value = String> {
    let quoted = prop::collection::vec("[ -~\té]{0,8}", 0..4).prop_map(|words| {
        format!("kubectl get {}", shlex::try_join(words.iter().map(String::as_str)).unwrap())
    });
    prop_oneof![
        quoted,
        "(freeze|thaw|power-off|kill-agent|expect contained)[ \t]{1,3}n[1-3]( # [ -~]{0,9})?",
        "drop n[12] (n3|all|control-plane)( --percent[ =][1-9][0-9])?( --only tcp)?",
        "(wait|policy --cooldown) [1-9][0-9]?(ms|s|m|m30s)",
        "hold [1-9]s (settled|untouched( n[1-3]){0,2}|blocked n2 'No Proof')",
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_line_is_read_or_refused(words in prop::collection::vec(word(), 0..6)) {
        for text in [words.join(" "), format!("up\n{}", words.join(" "))] {
            match Scenario::parse("test", &text) {
                Ok(scenario) => prop_assert_eq!(steps(&scenario.to_string()), steps(&text)),
                Err((line, _)) => prop_assert!((1..=text.lines().count().max(1)).contains(&line)),
            }
        }
    }

    #[test]
    fn a_printed_scenario_reads_back_the_same(lines in prop::collection::vec(valid_line(), 0..4)) {
        let text = format!("# A story.\nup\n{}", lines.join("\n"));
        let printed = Scenario::parse("test", &text).unwrap().to_string();
        prop_assert_eq!(steps(&text).len(), lines.len() + 1);
        prop_assert_eq!(steps(&printed), steps(&text));
        prop_assert_eq!(Scenario::parse("test", &printed).unwrap().to_string(), printed);
    }
}
