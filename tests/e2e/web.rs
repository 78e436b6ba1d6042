//! The web page, in a real browser, through `fencepost ui`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Browser, Signal, Ui, tools};
use fencepost_proto::core::proof::ProofMethod;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::Cluster::ThreeNodes;
use crate::support::{TestLab, scenario, until};

const HOSTILE: &str = r#"'"><img src=x onerror=alert(1)></main><script>alert(2)</script>&amp;{{x}}"#;
/// The elements that stick out of the window or of their section, and the short step names that are broken in two.
const OVERFLOWING: &str = "[...document.querySelectorAll('body *')].filter(it => {
    const box = it.getBoundingClientRect();
    const frame = (it.parentElement.closest('section') ?? document.documentElement).getBoundingClientRect();
    const isBroken = it.matches('.timeline b') && it.textContent.length < 22 && box.height > 30
        && getComputedStyle(it.parentElement).display == 'flex';
    return box.width > 0 && (box.left < frame.left - 1 || box.right > frame.right + 1 || isBroken
        || it.clientWidth > 0 && it.scrollWidth > it.clientWidth + 1 && !it.matches('input, svg, svg *'));
}).map(it => it.outerHTML.slice(0, 100))";

#[test]
fn the_page_keeps_text_as_text_and_stays_live_through_a_failover_and_new_leaders() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let ((node, writer), (ui, start_page), browser) = tokio::try_join!(
            lab.protected_writer(json!({"fencing": {"afterRelease": "StayOff"}})),
            start_ui(lab),
            Browser::start()
        )?;
        only_local_reads_with_the_token_are_served(lab, &ui).await?;
        // From here on, the cookie that this leaves is all that the browser has.
        browser.visit(&format!("file://{start_page}")).await?;
        browser.wait_for("h1", "Every node is Healthy").await?;
        let home = &ui.url.split_once('?').context("the address has no token")?.0.to_owned();
        hostile_text_stays_text(lab, home, &browser).await?;

        browser.resize(1200, 900).await?;
        open(&browser, home).await?;
        browser.wait_for("#posture", "Enforce mode on every node").await?;
        browser.evaluate("window.neverReloaded = true").await?;
        let link = format!("document.querySelector('#nodes a[href=\"/nodes/{node}\"]')");
        browser.evaluate(&format!("{link}.focus()")).await?;
        lab.power_off(&node).await?;
        lab.moved(&node, &writer).await?;
        browser.wait_for("#nodes tbody tr", &format!("{node} z1 Down 0 of 2")).await?;
        browser.wait_for("#reach td.bad", "2 of 4 2 abstaining").await?;
        browser.wait_for("#incident h2", &format!("Incident on {node} Blocked")).await?;
        browser.wait_for("#blocked", &format!("Incident on {node} Blocked StaysOff")).await?;
        browser.wait_for("#incident ol", "Released").await?;
        browser.wait_for("#budget", "everything Enforce 3 1 of 1 1 of 10").await?;
        ensure!(
            browser.evaluate(&format!("document.activeElement === {link}")).await? == true,
            "lost the focus"
        );
        browser.evaluate("document.querySelector('#blocked button').click()").await?;
        let selected = browser.evaluate("getSelection().toString()").await?;
        ensure!(selected == format!("fencepost explain {node}"), "it copies {selected}");
        nothing_overflows(&browser).await?;
        lab.power_on(&node).await?;
        lab.recovered(&node, ProofMethod::Power).await?;
        browser.wait_for("h1", "Every node is Healthy").await?;

        follows_the_leader(lab, &browser).await?;
        ensure!(browser.evaluate("window.neverReloaded").await? == true, "the page was reloaded");
        drop(ui);
        browser.wait_for("#lost", "Lost the aggregator: nothing answers at 127.0.0.1").await?;

        let _ui = a_link_outlasts_a_restart(lab, home, &browser).await?;
        // The replica that saw the silence has been killed since.
        open(&browser, &format!("{home}nodes/{node}")).await?;
        browser.wait_for("#silences tbody", "Fast, Balanced, Cautious").await?;
        nothing_overflows(&browser).await?;
        for page in ["nodes?verdict=Healthy", "incidents", "silences"] {
            open(&browser, &format!("{home}{page}")).await?;
            nothing_overflows(&browser).await?;
        }

        for line in browser.console().await? {
            ensure!(line["source"] == "network", "the console says {line}");
        }
        browser.close().await
    })
}

async fn nothing_overflows(browser: &Browser) -> Result<()> {
    for width in [320, 390, 1000] {
        browser.resize(width, 800).await?;
        let found = browser.evaluate(OVERFLOWING).await?;
        ensure!(
            found == json!([]),
            "at {width} px, {} has {found}",
            browser.evaluate("location.href").await?
        );
    }
    Ok(())
}

/// To the browser, a colleague's `fencepost ui` is no different: the same port, and another token.
async fn a_link_outlasts_a_restart(lab: &TestLab, home: &str, browser: &Browser) -> Result<Ui> {
    let (link, port) = (format!("{home}incidents/hostile"), home.trim_start_matches("http://127.0.0.1:"));
    let options = ["--no-open", "--port", port.trim_end_matches('/'), &link];
    let ui = until("`fencepost ui` to start again", || async {
        Ui::start(lab.fencepost_command()?, &options).await
    });
    let ui = ui.await?;
    browser.visit(&link).await?;
    browser.wait_for("#why", "first open the address that your own `fencepost ui` printed").await?;
    open(browser, &ui.url).await?;
    ensure!(browser.evaluate("location.href").await? == link, "the token stays in the address");
    open(browser, &link).await?;
    browser.wait_for("h1", "Incident on gone").await?;
    Ok(ui)
}

/// With a browser that only writes down what it was asked to open, which must be a private file. Returns its path too.
async fn start_ui(lab: &TestLab) -> Result<(Ui, String)> {
    let (program, opened) = (lab.logs().join("browser"), lab.logs().join("browser.opened"));
    tools::write_script(&program, r#"echo "$1" > "$0.opened""#)?;
    until("`fencepost ui` to open a browser", || async {
        let mut fencepost = lab.fencepost_command()?;
        fencepost.env("BROWSER", &program).env("TMPDIR", lab.logs());
        let ui = Ui::start(fencepost, &[]).await?;
        let start_page = until("the start page", || async {
            let path = fs::read_to_string(&opened)?.trim().to_owned();
            ensure!(fs::read_to_string(&path)?.contains(&ui.url), "it opened another");
            ensure!(fs::metadata(&path)?.permissions().mode() & 0o077 == 0, "other users can read it");
            Ok(path)
        })
        .await?;
        Ok((ui, start_page))
    })
    .await
}

/// Until the page has come with its script and its style sheet, each of which is a request of its own.
async fn open(browser: &Browser, url: &str) -> Result<()> {
    until(url, || async {
        browser.visit(url).await?;
        let loaded = "performance.getEntriesByType('resource')\
            .filter(it => /\\.(js|css)$/.test(it.name) && it.responseStatus == 200).length";
        ensure!(browser.evaluate(loaded).await? == 2, "it shows {:?}", browser.text("body").await?);
        Ok(())
    })
    .await
}

async fn only_local_reads_with_the_token_are_served(lab: &TestLab, ui: &Ui) -> Result<()> {
    let parts = ui.url.trim_start_matches("http://").split_once("/?token=");
    let (address, token) = parts.context("the address has no token")?;
    let port = address.trim_start_matches("127.0.0.1:");
    let (good, short) = (format!("GET /?token={token}"), format!("GET /?token={}", &token[1..]));
    for (request, host, cookie, status) in [
        (good.as_str(), address, "", "200"),
        ("GET /nodes", address, token, "200"),
        ("GET /", address, "", "403"),
        ("GET /nodes?token=", address, &token[1..], "403"),
        (&short, address, "", "403"),
        (&good, "rebound.example", token, "403"),
        ("POST /", address, token, "405"),
    ] {
        let head = format!(
            "{request} HTTP/1.1\r\nhost: {host}\r\ncookie: other=é; fencepost-{port}={cookie}\r\nconnection: close\r\n\r\n"
        );
        let mut socket = TcpStream::connect(address).await?;
        socket.write_all(head.as_bytes()).await?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer).await?;
        ensure!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{head}{answer}");
    }
    until("a port that is taken to be named", || async {
        let said = format!("{:?}", lab.fencepost(&["ui", "--port", port]).await);
        ensure!(said.contains(&format!("cannot listen on port {port}")), "{said}");
        Ok(())
    })
    .await
}

/// Kubernetes holds the names of nodes and zones to letters and digits, but not those in an incident.
async fn hostile_text_stays_text(lab: &TestLab, home: &str, browser: &Browser) -> Result<()> {
    let (text, now) = (HOSTILE, Timestamp::now());
    let vote = json!({"observer": text, "zone": text, "vote": text, "detail": text});
    let incident = json!({
        "apiVersion": "fencepost.dev/v1alpha1",
        "kind": "NodeIncident",
        "metadata": {"name": "hostile"},
        "spec": {"nodeName": "gone"},
        "status": {
            "phase": "Closed", "openedAt": now, "closedAt": now,
            "evidence": {"verdict": "Down", "reason": text, "votes": [vote]},
            "timeline": [{"time": now, "step": text, "message": text}],
        },
    });
    until("the incident to be stored", || lab.apply(&incident)).await?;
    let stray_elements = "document.querySelectorAll('body script, img:not(.brand img)').length";

    // The text comes once with the page, and once with a refresh.
    open(browser, &format!("{home}incidents/hostile")).await?;
    browser.wait_for("#evidence tbody", &[text; 4].join(" ")).await?;
    browser.evaluate("document.querySelector('#timeline').remove()").await?;
    browser.wait_for("#timeline", &[text; 2].join(" ")).await?;
    ensure!(browser.evaluate(stray_elements).await? == 0, "text became markup");
    nothing_overflows(browser).await?;

    // By keyboard alone: past the four links, into the search.
    browser.press(&format!("\t\t\t\t\t{text}\n")).await?;
    browser.wait_for("h1", &format!("Nodes that match “{text}”")).await?;
    ensure!(browser.evaluate(stray_elements).await? == 0, "a search became markup");
    Ok(())
}

async fn follows_the_leader(lab: &TestLab, browser: &Browser) -> Result<()> {
    let shows_the_leader = || {
        until("the page to come from the leader", || async {
            let (leader, footer) = (lab.leader().await?.name_any(), browser.text("footer").await?);
            ensure!(footer.contains(&format!("from the leader {leader}")), "{leader} leads: {footer}");
            ensure!(browser.text("#lost").await?.is_empty(), "it is said to be lost");
            Ok(())
        })
    };
    // While the page stands still, nothing notices the stall: its replica just turns out to be a follower.
    let toggle_live = || browser.evaluate("document.querySelector('#live').click()");
    toggle_live().await?;
    let deposed = until("a leader", || lab.leader()).await?;
    lab.signal(&deposed, Signal::STOP).await?;
    lab.wait_for_new_leader(&deposed).await?;
    lab.signal(&deposed, Signal::CONT).await?;
    toggle_live().await?;
    shows_the_leader().await?;

    let replicas = lab.pods("aggregator").await?;
    for replica in &replicas {
        lab.signal(replica, Signal::STOP).await?;
    }
    browser.wait_for("#lost", "Lost the aggregator").await?;
    for replica in &replicas {
        lab.signal(replica, Signal::CONT).await?;
    }
    shows_the_leader().await?;

    lab.kill_leader().await?;
    shows_the_leader().await
}
