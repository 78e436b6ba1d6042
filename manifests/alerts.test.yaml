# promtool test rules manifests/alerts.test.yaml
# Each series has a value for every minute. A check with no exp_alerts expects silence.
rule_files: [chart/monitoring/alerts.yaml]
tests:
  - name: a node that is down, through a new verdict and a new leader, but not one in maintenance or in doubt
    interval: 1m
    input_series:
      - {series: 'fencepost_node_verdict{instance="a", node="n1", verdict="Isolated"}', values: '1x2 stale'}
      - {series: 'fencepost_node_verdict{instance="b", node="n1", verdict="Down"}', values: '_x3 1x10'}
      - {series: 'fencepost_node_verdict{node="n2", verdict="Down"}', values: '1x10'}
      - {series: 'fencepost_incidents_blocked{node="n2", reason="Maintenance"}', values: '1x10'}
      - {series: 'fencepost_node_verdict{node="n3", verdict="Suspect"}', values: '1x10'}
    alert_rule_test:
      - {alertname: FencepostNodeDown, eval_time: 4m}
      - alertname: FencepostNodeDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: The peers of n1 have not reached it for 5 minutes.
              description: Run `fencepost runbook FencepostNodeDown` to see what to do.

  - name: a fence, for as long as the leader shows it
    interval: 1m
    input_series:
      - {series: 'fencepost_recent_fences{node="n1", method="Power"}', values: '1x59 stale'}
    alert_rule_test:
      - {alertname: FencepostNodeFenced, eval_time: 61m}
      - alertname: FencepostNodeFenced
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, method: Power}
            exp_annotations:
              summary: Within the last hour, n1 was fenced by Power.
              description: Run `fencepost runbook FencepostNodeFenced` to see what to do.

  - name: a fence with no proof, but not an incident in Observe mode
    interval: 1m
    input_series:
      - {series: 'fencepost_incidents_blocked{node="n1", reason="NoProof"}', values: '1x10'}
      - {series: 'fencepost_incidents_blocked{node="n2", reason="ObserveMode"}', values: '1x10'}
    alert_rule_test:
      - {alertname: FencepostFenceBlocked, eval_time: 2m}
      - alertname: FencepostFenceBlocked
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, node: n1, reason: NoProof}
            exp_annotations:
              summary: The incident of n1 is blocked by NoProof, and its workloads may be stuck.
              description: Run `fencepost runbook FencepostFenceBlocked` to see what to do.

  - name: a long wait, but not one that is intended or has its own alert
    interval: 1m
    input_series:
      - {series: 'fencepost_incidents_blocked{node="n1", reason="RecoveryOverdue"}', values: '1x40'}
      - {series: 'fencepost_incidents_blocked{node="n2", reason="Drained"}', values: '1x40'}
      - {series: 'fencepost_incidents_blocked{node="n3", reason="NoProof"}', values: '1x40'}
    alert_rule_test:
      - {alertname: FencepostIncidentStuck, eval_time: 29m}
      - alertname: FencepostIncidentStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, reason: RecoveryOverdue}
            exp_annotations:
              summary: The incident of n1 has been blocked by RecoveryOverdue for 30 minutes.
              description: Run `fencepost runbook FencepostIncidentStuck` to see what to do.

  - name: a storage fence that waits, is in doubt, or hits another node
    interval: 1m
    input_series:
      - {series: 'fencepost_incidents_blocked{node="n1", reason="AwaitingReboot"}', values: '1x40'}
      - {series: 'fencepost_incidents_blocked{node="n2", reason="StorageFenceInDoubt"}', values: '_x5 1x35'}
      - {series: 'fencepost_device_unverified{device="ceph", reason="AddressFenced"}', values: '_x5 1x35'}
      - {series: 'fencepost_device_unverified{device="cephfs", reason="NoSidecar"}', values: '1x40'}
    alert_rule_test:
      - {alertname: FencepostIncidentStuck, eval_time: 40m}
      - {alertname: FencepostStorageFenceWaiting, eval_time: 9m}
      - {alertname: FencepostStorageFenceInDoubt, eval_time: 4m}
      - {alertname: FencepostAddressFenced, eval_time: 4m}
      - alertname: FencepostStorageFenceWaiting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, reason: AwaitingReboot}
            exp_annotations:
              summary: The storage of n1 is still fenced (AwaitingReboot).
              description: Run `fencepost runbook FencepostStorageFenceWaiting` to see what to do.
      - alertname: FencepostStorageFenceInDoubt
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: n2}
            exp_annotations:
              summary: The pods of n2 were released, and its old boot may be able to write again.
              description: Run `fencepost runbook FencepostStorageFenceInDoubt` to see what to do.
      - alertname: FencepostAddressFenced
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, device: ceph}
            exp_annotations:
              summary: A node of the FenceDevice ceph has an address that is fenced for another, and cannot mount.
              description: Run `fencepost runbook FencepostAddressFenced` to see what to do.

  - name: an open breaker, in Enforce mode only
    interval: 1m
    input_series:
      - {series: 'fencepost_policy_breaker{policy="db", mode="Enforce", state="Open"}', values: '0 1x5'}
      - {series: 'fencepost_policy_breaker{policy="db", mode="Enforce", state="Closed"}', values: '1 0x5'}
      - {series: 'fencepost_policy_breaker{policy="web", mode="Observe", state="Open"}', values: '1x6'}
    alert_rule_test:
      - {alertname: FencepostBreakerOpen, eval_time: 1m}
      - alertname: FencepostBreakerOpen
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, policy: db, mode: Enforce}
            exp_annotations:
              summary: Too many nodes of the policy db are unhealthy, so none is fenced.
              description: Run `fencepost runbook FencepostBreakerOpen` to see what to do.

  - name: the last fenceable node in Enforce mode goes
    interval: 1m
    input_series:
      - {series: 'fencepost_nodes_fenceable{policy="db", mode="Enforce"}', values: '0x40'}
      - {series: 'fencepost_nodes_fenceable{policy="vm", mode="Enforce"}', values: '1x19 0x20'}
      - {series: 'fencepost_nodes_fenceable{policy="web", mode="Observe"}', values: '9x40'}
      - {series: 'fencepost_nodes_unfenceable{policy="db", mode="Enforce"}', values: '2x40'}
    alert_rule_test:
      - {alertname: FencepostNothingFenceable, eval_time: 29m}
      - alertname: FencepostNothingFenceable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, mode: Enforce}
            exp_annotations:
              summary: None of the nodes in Enforce mode would be fenced if it died now.
              description: Run `fencepost runbook FencepostNothingFenceable` to see what to do.

  - name: nodes that would not be fenced, in Enforce mode only
    interval: 1m
    input_series:
      - {series: 'fencepost_nodes_unfenceable{policy="db", mode="Enforce"}', values: '2x40'}
      - {series: 'fencepost_nodes_unfenceable{policy="vm", mode="Enforce"}', values: '0x40'}
      - {series: 'fencepost_nodes_unfenceable{policy="web", mode="Observe"}', values: '9x40'}
    alert_rule_test:
      - {alertname: FencepostNodesUnfenceable, eval_time: 29m}
      - alertname: FencepostNodesUnfenceable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, policy: db, mode: Enforce}
            exp_annotations:
              summary: If they died now, 2 of the nodes of the policy db would not be fenced.
              description: Run `fencepost runbook FencepostNodesUnfenceable` to see what to do.

  - name: a device that fails in one way after another, but not one that mends
    interval: 1m
    input_series:
      - {series: 'fencepost_device_unverified{device="pdu", reason="Unreachable"}', values: '1x7 stale'}
      - {series: 'fencepost_device_unverified{device="pdu", reason="LoginRejected"}', values: '_x8 1x10'}
      - {series: 'fencepost_device_unverified{device="bmc", reason="Unreachable"}', values: '1x10 stale'}
    alert_rule_test:
      - {alertname: FencepostDeviceUnverified, eval_time: 14m}
      - alertname: FencepostDeviceUnverified
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, device: pdu}
            exp_annotations:
              summary: The FenceDevice pdu has not passed its check for 15 minutes.
              description: Run `fencepost runbook FencepostDeviceUnverified` to see what to do.

  - name: an unusable watchdog, but not a disarmed one
    interval: 1m
    input_series:
      - {series: 'fencepost_watchdogs{policy="db", state="Unusable"}', values: '1x20'}
      - {series: 'fencepost_watchdogs{policy="web", state="Unusable"}', values: '0x20'}
      - {series: 'fencepost_watchdogs{policy="web", state="Disarmed"}', values: '3x20'}
    alert_rule_test:
      - {alertname: FencepostWatchdogUnusable, eval_time: 14m}
      - alertname: FencepostWatchdogUnusable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, policy: db}
            exp_annotations:
              summary: The watchdog cannot be used on 1 of the nodes of the policy db.
              description: Run `fencepost runbook FencepostWatchdogUnusable` to see what to do.

  - name: a policy that is not ready
    interval: 1m
    input_series:
      - {series: 'fencepost_policy_ready{policy="db", mode="Enforce"}', values: '0x20'}
      - {series: 'fencepost_policy_ready{policy="web", mode="Enforce"}', values: '1x20'}
    alert_rule_test:
      - {alertname: FencepostPolicyNotReady, eval_time: 14m}
      - alertname: FencepostPolicyNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, policy: db}
            exp_annotations:
              summary: The policy db does not work as written.
              description: Run `fencepost runbook FencepostPolicyNotReady` to see what to do.

  - name: a forgotten pause, in Enforce mode only
    interval: 1m
    input_series:
      - {series: 'fencepost_nodes_paused{policy="db", mode="Enforce"}', values: '1x730'}
      - {series: 'fencepost_nodes_paused{policy="vm", mode="Enforce"}', values: '0x730'}
      - {series: 'fencepost_nodes_paused{policy="web", mode="Observe"}', values: '1x730'}
    alert_rule_test:
      - {alertname: FencepostPaused, eval_time: 11h59m}
      - alertname: FencepostPaused
        eval_time: 12h
        exp_alerts:
          - exp_labels: {severity: warning, policy: db, mode: Enforce}
            exp_annotations:
              summary: A pause has held nodes of the policy db for 12 hours.
              description: Run `fencepost runbook FencepostPaused` to see what to do.

  - name: a silent agent, but not a silent node
    interval: 1m
    input_series:
      - {series: 'fencepost_node_verdict{node="n1", verdict="AgentDown"}', values: '1x15'}
      - {series: 'fencepost_node_verdict{node="n2", verdict="Down"}', values: '1x15'}
    alert_rule_test:
      - {alertname: FencepostAgentDown, eval_time: 9m}
      - alertname: FencepostAgentDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: The agent on n1 has not reported for 10 minutes.
              description: Run `fencepost runbook FencepostAgentDown` to see what to do.

  - name: lasting doubt of either kind
    interval: 1m
    input_series:
      - {series: 'fencepost_node_verdict{node="n1", verdict="Unknown"}', values: '1x7 stale'}
      - {series: 'fencepost_node_verdict{node="n1", verdict="Suspect"}', values: '_x8 1x10'}
      - {series: 'fencepost_node_verdict{node="n2", verdict="Down"}', values: '1x20'}
    alert_rule_test:
      - {alertname: FencepostNodeUndecided, eval_time: 14m}
      - alertname: FencepostNodeUndecided
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: There has been no clear verdict on n1 for 15 minutes.
              description: Run `fencepost runbook FencepostNodeUndecided` to see what to do.

  - name: a lossy path, but not a little loss, a blocked probe or a dead target
    interval: 1m
    input_series:
      - {series: 'fencepost_agent_probes_total{node="lossy", probe="ICMP", family="IPv4"}', values: '0+100x25'}
      - {series: 'fencepost_agent_probes_lost_total{node="lossy", probe="ICMP", family="IPv4"}', values: '0+10x25'}
      - {series: 'fencepost_agent_probes_total{node="fair", probe="ICMP", family="IPv4"}', values: '0+100x25'}
      - {series: 'fencepost_agent_probes_lost_total{node="fair", probe="ICMP", family="IPv4"}', values: '0+4x25'}
      - {series: 'fencepost_agent_probes_total{node="firewalled", probe="ICMP", family="IPv4"}', values: '0+100x25'}
      - {series: 'fencepost_agent_probes_lost_total{node="firewalled", probe="ICMP", family="IPv4"}', values: '0+100x25'}
      - {series: 'fencepost_agent_probes_total{node="bereft", probe="ICMP", family="IPv4"}', values: '0+100x25'}
      - {series: 'fencepost_agent_probes_lost_total{node="bereft", probe="ICMP", family="IPv4"}', values: '0+50x25'}
      - {series: 'fencepost_agent_targets_lost{node="lossy"}', values: '0x25'}
      - {series: 'fencepost_agent_targets_lost{node="bereft"}', values: '1x25'}
    alert_rule_test:
      - {alertname: FencepostProbeLoss, eval_time: 14m}
      - alertname: FencepostProbeLoss
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: lossy, probe: ICMP, family: IPv4}
            exp_annotations:
              summary: The agent on lossy loses 10% of its ICMP probes over IPv4.
              description: Run `fencepost runbook FencepostProbeLoss` to see what to do.

  - name: an agent that is often late, but not one that seldom is
    interval: 1m
    input_series:
      - {series: 'fencepost_agent_rounds_total{node="n1"}', values: '0+100x25'}
      - {series: 'fencepost_agent_late_rounds_total{node="n1"}', values: '0+25x25'}
      - {series: 'fencepost_agent_rounds_total{node="n2"}', values: '0+100x25'}
      - {series: 'fencepost_agent_late_rounds_total{node="n2"}', values: '0+5x25'}
    alert_rule_test:
      - {alertname: FencepostAgentLate, eval_time: 14m}
      - alertname: FencepostAgentLate
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1}
            exp_annotations:
              summary: The agent on n1 runs late, and abstains from 25% of its rounds.
              description: Run `fencepost runbook FencepostAgentLate` to see what to do.

  - name: a stream of bad reports, but not stale ones or a single one
    interval: 1m
    input_series:
      - {series: 'fencepost_reports_dropped_total{instance="a", cause="Forged"}', values: '0+1x25'}
      - {series: 'fencepost_reports_dropped_total{instance="b", cause="Forged"}', values: '0+1x25'}
      - {series: 'fencepost_reports_dropped_total{instance="a", cause="Stale"}', values: '0+9x25'}
      - {series: 'fencepost_reports_dropped_total{instance="a", cause="Malformed"}', values: '0 1x25'}
    alert_rule_test:
      - {alertname: FencepostReportsDropped, eval_time: 14m}
      - alertname: FencepostReportsDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cause: Forged}
            exp_annotations:
              summary: The aggregator keeps dropping reports as Forged.
              description: Run `fencepost runbook FencepostReportsDropped` to see what to do.

  - name: a leader that stops hearing, although the other replica hears
    interval: 1m
    input_series:
      - {series: 'fencepost_leader{instance="a"}', values: '1x20'}
      - {series: 'fencepost_hearing{instance="a"}', values: '1x9 0x10'}
      - {series: 'fencepost_leader{instance="b"}', values: '0x20'}
      - {series: 'fencepost_hearing{instance="b"}', values: '1x20'}
    alert_rule_test:
      - {alertname: FencepostNoLeader, eval_time: 12m}
      - alertname: FencepostNoLeader
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of the aggregator is known to lead, so no node is fenced.
              description: Run `fencepost runbook FencepostNoLeader` to see what to do.

  - name: an aggregator that is not scraped at all
    interval: 1m
    alert_rule_test:
      - {alertname: FencepostNoLeader, eval_time: 2m}
      - alertname: FencepostNoLeader
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of the aggregator is known to lead, so no node is fenced.
              description: Run `fencepost runbook FencepostNoLeader` to see what to do.

  - name: one replica left of two
    interval: 1m
    input_series:
      - {series: 'fencepost_hearing{instance="a"}', values: '1x40'}
      - {series: 'fencepost_hearing{instance="b"}', values: '1x19 stale'}
    alert_rule_test:
      - {alertname: FencepostNoStandby, eval_time: 34m}
      - alertname: FencepostNoStandby
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Only one replica of the aggregator works, so nothing would fence its node.
              description: Run `fencepost runbook FencepostNoStandby` to see what to do.

  - name: replicas that take turns, but not the two handovers of an upgrade
    interval: 1m
    input_series:
      - {series: 'fencepost_leader_terms_total{instance="a"}', values: '0x10 1x30 2+1x5'}
      - {series: 'fencepost_leader_terms_total{instance="b"}', values: '0x11 1x29 2+1x5'}
    alert_rule_test:
      - {alertname: FencepostLeaderFlapping, eval_time: 30m}
      - alertname: FencepostLeaderFlapping
        eval_time: 46m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The aggregator has had more than 5 new leaders in 30 minutes.
              description: Run `fencepost runbook FencepostLeaderFlapping` to see what to do.

  - name: a replica that stalls every minute, but not one that did once
    interval: 1m
    input_series:
      - {series: 'fencepost_stalls_total{instance="a"}', values: '0+1x20'}
      - {series: 'fencepost_stalls_total{instance="b"}', values: '0 1x20'}
    alert_rule_test:
      - {alertname: FencepostAggregatorStalling, eval_time: 9m}
      - alertname: FencepostAggregatorStalling
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The replica at a keeps stalling, which delays its verdicts.
              description: Run `fencepost runbook FencepostAggregatorStalling` to see what to do.
