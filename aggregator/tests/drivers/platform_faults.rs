//! What no emulator does, from small servers that follow each platform's reference.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use fencepost_aggregator::drivers::{Drivers, Fault, Switch};
use fencepost_core::device::PowerState;
use serde_json::json;
use tokio::net::TcpListener;

use crate::support::{Device, PASSWORD, USERNAME, fault, yes};

const INSTANCE: &str = "i-0123456789abcdef0";
/// Each driver with a machine that it has pinned.
const DRIVERS: [(&str, &str); 3] =
    [("proxmox", "101"), ("vsphere", "vm-1@host-1"), ("ec2", "eu-west-1/i-0123456789abcdef0")];

/// `answer` gets the path, the headers and the body as one text. To `None` the server says nothing.
async fn serve(answer: impl Fn(&str) -> Option<(u16, String)> + Clone + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = Router::new().fallback(async move |request: Request| {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, 1 << 20).await.unwrap();
        let Some((status, text)) = answer(&format!("{} {:?} {body:?}", head.uri, head.headers)) else {
            return std::future::pending().await;
        };
        (StatusCode::from_u16(status).unwrap(), text)
    });
    tokio::spawn(async { axum::serve(listener, routes).await });
    url
}

fn device((driver, machine): (&str, &str), url: &str) -> Device {
    let spec = json!({"address": url, "credentialsSecret": "bmc", "insecureSkipVerify": true});
    let mut device =
        Device::new(json!({driver: spec})).secret("username", USERNAME).secret("password", PASSWORD);
    device.target.machine = Some(machine.into());
    device
}

fn open(driver: (&str, &str), url: &str) -> Arc<Switch> {
    device(driver, url).open_in(&Drivers::new("/nowhere", [("AWS_ENDPOINT_URL".into(), url.into())])).unwrap()
}

fn described(state: &str, reason: &str, can_hibernate: bool) -> String {
    format!(
        "<DescribeInstancesResponse><reservationSet><item><instancesSet><item><instanceId>{INSTANCE}</instanceId>\
         <instanceState><code>80</code><name>{state}</name></instanceState><stateReason><code>{reason}</code></stateReason>\
         <hibernationOptions><configured>{can_hibernate}</configured></hibernationOptions>\
         </item></instancesSet></item></reservationSet></DescribeInstancesResponse>"
    )
}

#[tokio::test]
async fn garbage_and_throttling_are_faults_and_never_off() {
    for (status, body, reason) in [
        (200, "<html>Sign in</html>", "BadAnswer"),
        (200, r#"{"data": null}"#, "BadAnswer"),
        (200, "", "BadAnswer"),
        (502, "Bad Gateway", "BadAnswer"),
        (429, "", "Throttled"),
        (
            503,
            "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>",
            "Throttled",
        ),
    ] {
        let url = serve(move |_| Some((status, body.into()))).await;
        for driver in DRIVERS {
            let switch = open(driver, &url);
            fault(switch.read().await, reason);
            fault(switch.check().await, reason);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_hangs_is_given_up() {
    let url = serve(|_| None).await;
    for driver in DRIVERS {
        assert!(fault(open(driver, &url).read().await, "Unreachable").contains("timed out"));
    }
}

#[tokio::test]
async fn a_proxmox_host_without_quorum_is_not_believed() {
    for (quorate, online, expected) in
        [(1, 1, Ok(PowerState::Off)), (0, 1, Err("NoQuorum")), (1, 0, Err("HostLost"))]
    {
        let url = serve(move |request| {
            let data = match request {
                it if it.contains("cluster/status") => json!([{"type": "cluster", "quorate": quorate}, {"type": "node", "name": "pve1", "online": online}]),
                it if it.contains("cluster/resources") => {
                    json!([{"type": "qemu", "vmid": 101, "node": "pve1"}])
                }
                _ => json!({"status": "stopped"}),
            };
            Some((200, json!({"data": data}).to_string()))
        })
        .await;
        assert_eq!(open(DRIVERS[0], &url).read().await.map(|it| it.state).map_err(|it| it.reason), expected);
    }
}

#[tokio::test]
async fn an_instance_that_may_be_hibernated_is_not_off() {
    for (state, reason, can_hibernate, expected) in [
        ("stopped", "Client.UserInitiatedShutdown", true, Ok(PowerState::Off)),
        ("stopped", "Client.InstanceInitiatedShutdown", false, Ok(PowerState::Off)),
        ("stopping", "Client.UserInitiatedShutdown", false, Ok(PowerState::Changing)),
        ("shutting-down", "Client.UserInitiatedShutdown", false, Ok(PowerState::Changing)),
        ("stopping", "Client.UserInitiatedHibernate", true, Err("Suspended")),
        ("stopped", "Server.SpotInstanceShutdown", true, Err("Suspended")),
        ("stopped", "Client.InstanceInitiatedShutdown", true, Err("Suspended")),
    ] {
        let url = serve(move |_| Some((200, described(state, reason, can_hibernate)))).await;
        let state = open(DRIVERS[2], &url).read().await.map(|it| it.state).map_err(|it| it.reason);
        assert_eq!(state, expected, "{reason}");
    }
}

#[tokio::test]
async fn a_stop_is_forced_and_one_that_may_have_been_carried_out_says_so() {
    for (status, code, is_ambiguous) in [(500, "InternalError", true), (400, "UnsupportedOperation", false)] {
        let url = serve(move |request| match request.contains("StopInstances") {
            true if request.contains("&Force=true&SkipOsShutdown=true") => Some((
                status,
                format!("<Response><Errors><Error><Code>{code}</Code></Error></Errors></Response>"),
            )),
            _ => Some((200, described("running", "", false))),
        })
        .await;
        let Fault { reason, is_ambiguous: said, .. } =
            open(DRIVERS[2], &url).power_off(&yes).await.unwrap_err();
        assert_eq!((reason, said), ("Refused", is_ambiguous));
    }
}

#[tokio::test]
async fn pod_identity_gives_the_credentials_for_the_pods_token() {
    let url = serve(|request| match request {
        it if it.starts_with("/v1/credentials") && it.contains("\"the-pods-token\"") => {
            let given = json!({"AccessKeyId": "ASIAPOD", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"});
            Some((200, given.to_string()))
        }
        it if it.contains("Credential=ASIAPOD/") => Some((200, described("running", "", false))),
        _ => Some((400, String::new())),
    })
    .await;
    for (token, expected) in
        [("\u{feff}the-pods-token\r\n", Ok(PowerState::On)), ("another", Err("NoCredentials"))]
    {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, token).unwrap();
        let environment = [
            ("AWS_ENDPOINT_URL_EC2", url.clone()),
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{url}/v1/credentials")),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", file.path().display().to_string()),
        ];
        let mut device = device(DRIVERS[2], &url);
        device.object.spec.ec2 = Some(Default::default());
        let switch =
            device.open_in(&Drivers::new("/nowhere", environment.map(|(name, value)| (name.into(), value))));
        assert_eq!(switch.unwrap().read().await.map(|it| it.state).map_err(|it| it.reason), expected);
    }
}

#[tokio::test]
async fn vcenter_is_logged_in_to_again_once_its_session_has_ended_and_tells_of_a_missing_right() {
    let logins = Arc::new(parking_lot::Mutex::new(0));
    let counted = logins.clone();
    let url = serve(move |request| {
        let method = request.split("<soap:Body><").nth(1)?.split(' ').next()?;
        let property = |name, value| format!("<propSet><name>{name}</name><val>{value}</val></propSet>");
        let content = match method {
            "RetrieveServiceContent" => ["rootFolder", "propertyCollector", "viewManager", "sessionManager", "authorizationManager"]
                .map(|name| format!("<{name}>it</{name}>"))
                .concat(),
            "Login" => {
                *counted.lock() += 1;
                "<key>it</key>".to_owned()
            }
            "CreateContainerView" => "view".to_owned(),
            "HasPrivilegeOnEntity" => "false".to_owned(),
            _ if *counted.lock() == 1 => {
                let xsi = r#"xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance""#;
                format!(r#"<objects><missingSet><fault><fault {xsi} xsi:type="NotAuthenticated"/></fault></missingSet></objects>"#)
            }
            _ => {
                let values = [("runtime.powerState", "poweredOn"), ("runtime.connectionState", "connected"), ("runtime.host", "host-1")];
                let id = if request.contains("HostSystem") { "host-1" } else { "vm-1" };
 format!("<objects><obj>{id}</obj>{}</objects>", values.map(|(name, value)| property(name, value)).concat())
            }
        };
        Some((200, format!("<{method}Response><returnval>{content}</returnval></{method}Response>")))
    })
    .await;
    let switch = open(DRIVERS[1], &url);
    assert_eq!(switch.read().await.unwrap().state, PowerState::On);
    assert!(fault(switch.check().await, "NotPermitted").contains("VirtualMachine.Interact.PowerOff"));
    assert_eq!(*logins.lock(), 2);
}
