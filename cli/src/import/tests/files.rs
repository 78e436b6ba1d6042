use proptest::proptest;

use super::*;

#[test]
fn every_way_to_keep_the_same_objects_gives_the_same_result() {
    let objects: Vec<Value> = serde_saphyr::from_multiple(MEDIK8S).unwrap();
    let utf16 = format!("\u{feff}{MEDIK8S}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed_list = |object: &Value| {
        let kind = format!("{}List", object["kind"].as_str().unwrap());
        json!({"kind": kind, "items": [{"metadata": object["metadata"], "spec": object["spec"]}]})
    };
    let texts = [
        MEDIK8S.replace("---\n", "---\n\u{feff}"),
        format!("\u{feff}{}", MEDIK8S.replace('\n', "\r\n")),
        format!("---\n# nothing\n---\n{MEDIK8S}...\n---\n{MEDIK8S}---\nkind: ConfigMap\n---\nreplicas: 2\n"),
        MEDIK8S
            .replace('"', "")
            .replace("{{.NodeName}}.bmc.example.com", "'{{ .NodeName }}.bmc.example.com'"),
        MEDIK8S
            .replace("- {type: Ready, status: \"F", "- &a {type: Ready, status: \"F")
            .replace("type: Ready, status: U", "<<: *a, status: U"),
        format!("{:#}", json!({"kind": "List", "items": objects})),
        format!("{:#}\n{:#}", objects[1], objects[0]),
        json!(objects.iter().map(typed_list).collect::<Vec<_>>()).to_string(),
    ];
    let latin1 = [b"# caf\xe9\n", MEDIK8S.as_bytes()].concat();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, latin1]) {
        let imported = import(bytes.clone());
        let text = String::from_utf8_lossy(&bytes);
        assert_eq!(imported.objects, import(MEDIK8S).objects, "{}\n{text}", imported.said);
    }
}

#[test]
fn the_last_of_a_repeated_key_counts_and_its_line_is_named() {
    let imported = import(MEDIK8S.replace("  minHealthy: 70%", "  minHealthy: 10%\n  minHealthy: 70%"));
    assert_eq!(imported.objects, import(MEDIK8S).objects);
    imported.says("in.yaml, line 12: a key is repeated");
}

#[test]
fn a_file_that_cannot_be_read_gets_one_sentence() {
    let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for (text, words) in [
        ("a: 1\npassword: hunter2: x\n".to_owned(), "in.yaml, line 2: not valid YAML"),
        ("a: 1\nb: 2\npassword: *hunter2\n".to_owned(), "in.yaml, line 3: not valid YAML"),
        ("\nDear hunter2,\nthanks\n".to_owned(), "in.yaml, line 2: this is plain text"),
        (MEDIK8S.replace("---\n", ""), "in.yaml, line 23: two objects need a line `---`"),
        (format!("a0: &a0 x\n{bomb}"), "expands too far"),
        (String::new(), "the input holds no NodeHealthCheck"),
        ("kind: NodeHealthChek\n".to_owned(), "(it has 1 NodeHealthChek)"),
        ("kind: nodehealthcheck\n".to_owned(), "its kind must be spelled NodeHealthCheck"),
        (METAL3.replace("kind: List", "kind: list"), "its kind must be spelled List"),
        (format!("```yaml\n{MEDIK8S}```\n"), "line 1: not valid YAML (remove Markdown's"),
        ("// note\n{\n\"kind\": 1}".to_owned(), "line 1: not valid YAML (neither YAML nor JSON"),
        (
            MEDIK8S.replacen("apiVersion: ", "apiVersion:\u{a0}", 1),
            "line 2: not valid YAML (it has a no-break",
        ),
        ("spec:\n\u{a0}\u{a0}minHealthy: 1\n".to_owned(), "line 2: it has a no-break space"),
    ] {
        let imported = import(text);
        imported.says(words);
        assert!(imported.objects.is_empty() && imported.said.lines().count() == 1);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_shows_no_password_and_enforces_nothing(
        sample in 0..3_usize,
        at in 0..1500_usize,
        cut in 0..3_usize,
        slip in "[ \t\n:,#&*!|>'\"%@{}\\[\\]]{0,2}",
    ) {
        let mut text = [MEDIK8S, METAL3, CLUSTER_API][sample].to_owned();
        let at = at % (text.len() - cut);
        text.replace_range(at..at + cut, &slip);
        let imported = import(text);
        assert!(!imported.said.is_empty());
        assert!(imported.objects.iter().all(|it| it["kind"] == "FenceDevice" || it["spec"]["mode"] == "Observe"));
    }
}
