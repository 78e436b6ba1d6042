//! The page and the forecast at Kubernetes' limit of 5,000 nodes. The manual gives the commands and their results.

use std::time::Instant;

use fencepost_lab::Browser;
use fencepost_proto::clock;
use jiff::Timestamp;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::cluster::{add_incident, numbered, replica};
use crate::serve::web::routes;
use crate::serve::web::snapshot::rows;
use crate::serve::{NODES_PER_LOCK, examine, listener, view};

const RUNS: usize = 5;
/// In milliseconds: the wait for the server, and from its answer to the first paint. Then the bytes.
const TIMES: &str = "new Promise(done => new PerformanceObserver(paints => {
    const [page] = performance.getEntriesByType('navigation');
    const painted = paints.getEntries()[0].startTime;
    done([page.responseStart - page.requestStart, painted - page.responseStart, page.decodedBodySize]);
}).observe({type: 'paint', buffered: true}))";

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn median_ms<T>(mut work: impl FnMut() -> T) -> f64 {
    let time = |_| {
        let began = Instant::now();
        work();
        began.elapsed().as_secs_f64() * 1e3
    };
    median((0..RUNS).map(time).collect())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "a benchmark"]
async fn five_thousand_nodes_in_a_browser() -> anyhow::Result<()> {
    let replica = replica(numbered(5000, 12), |name| name.ends_with("07"));
    let step = json!({"time": Timestamp::now(), "step": "Detected", "message": "x ".repeat(40)});
    for number in 0..1000 {
        let status = json!({"phase": "Closed", "openedAt": Timestamp::now(), "timeline": vec![&step; 10]});
        add_incident(&replica, &format!("incident-{number}"), &format!("n{number:04}"), status);
    }

    let browser = Browser::start().await?;
    for path in ["/", "/nodes", "/nodes?q=down", "/nodes/n0007", "/incidents"] {
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            // The worst case: a new server has no snapshot yet, and the browser has nothing cached.
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let address = listener.local_addr()?;
            let _server =
                AbortOnDropHandle::new(tokio::spawn(listener::serve(listener, routes(replica.clone()))));
            browser.visit(&format!("http://{address}{path}")).await?;
            runs.push(serde_json::from_value::<[f64; 3]>(browser.evaluate(TIMES).await?)?);
        }
        let [server, paint, bytes] = [0, 1, 2].map(|at| median(runs.iter().map(|run| run[at]).collect()));
        println!("{path}: {bytes} bytes, served in {server:.0} ms, painted {paint:.0} ms later");
    }
    browser.close().await?;

    let (mut index, now) = (replica.index(), clock::now());
    let nodes: Vec<_> = index.cluster.nodes().take(NODES_PER_LOCK).collect();
    let rows = median_ms(|| rows(&index, &nodes));
    let totals = median_ms(|| view::overview(&replica.config, &index, now));
    let tick = median_ms(|| index.cluster.tick(now.mono));
    println!(
        "the lock is held {rows:.1} ms for rows and {totals:.1} ms for totals; a tick takes {tick:.0} ms"
    );
    Ok(())
}

/// The worst case: the API server never lists the pods, so the forecast waits for them as long as it may.
#[tokio::test]
#[ignore = "a benchmark"]
async fn a_forecast_for_five_thousand() {
    let replica = replica(numbered(5000, 12), |name| name.ends_with("07"));
    let began = Instant::now();
    assert_eq!(examine::all(&replica).await.nodes.len(), 5000);
    let (whole, index) = (began.elapsed(), replica.index());
    let nodes: Vec<_> = index.cluster.nodes().take(NODES_PER_LOCK).collect();
    let held = median_ms(|| view::nodes(&index, &nodes));
    println!("the forecast takes {whole:.1?}, and holds the lock for {held:.1} ms at a time");
}
