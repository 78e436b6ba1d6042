# Alerts for fencepost, as a Prometheus rule file. `without (instance, pod)` keeps an alert the same when the
# leader changes.
groups:
  - name: fencepost.nodes
    rules:
      - alert: FencepostNodeDown
        expr: |
          max without (instance, pod, verdict) (fencepost_node_verdict{verdict=~"Down|Hung|Isolated"})
            unless on (node) fencepost_incidents_blocked{reason=~"Maintenance|Drained|Deleting", node!="(others)"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The peers of {{ $labels.node }} have not reached it for 5 minutes.
          description: Run `fencepost runbook FencepostNodeDown` to see what to do.
      - alert: FencepostNodeFenced
        expr: max without (instance, pod) (fencepost_recent_fences)
        labels: {severity: warning}
        annotations:
          summary: Within the last hour, {{ $labels.node }} was fenced by {{ $labels.method }}.
          description: Run `fencepost runbook FencepostNodeFenced` to see what to do.
      - alert: FencepostFenceBlocked
        expr: |
          max without (instance, pod) (fencepost_incidents_blocked{
            reason=~"NoProof|Retrying|TooManyAtOnce|FencesPerHour|FencesPerNodePerDay|NeverStopped|VolumesAttached|ReleaseFailed"
          })
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The incident of {{ $labels.node }} is blocked by {{ $labels.reason }}, and its workloads may be stuck.
          description: Run `fencepost runbook FencepostFenceBlocked` to see what to do.
      # It lists the reasons that are intended or have an alert of their own, so that a new one is not missed.
      - alert: FencepostIncidentStuck
        expr: |
          max without (instance, pod) (fencepost_incidents_blocked{
            reason!~"ObserveMode|Paused|Maintenance|Drained|Deleting|Excluded|NothingToMove|Isolated|Undecided",
            reason!~"NoProof|Retrying|TooManyAtOnce|FencesPerHour|FencesPerNodePerDay|NeverStopped|VolumesAttached|ReleaseFailed",
            reason!~"BreakerOpen|AwaitingReboot|FenceOutlivesNode|Unfencing|StorageFenceInDoubt"
          })
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The incident of {{ $labels.node }} has been blocked by {{ $labels.reason }} for 30 minutes.
          description: Run `fencepost runbook FencepostIncidentStuck` to see what to do.
      - alert: FencepostStorageFenceWaiting
        expr: max without (instance, pod) (fencepost_incidents_blocked{reason=~"AwaitingReboot|FenceOutlivesNode|Unfencing"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The storage of {{ $labels.node }} is still fenced ({{ $labels.reason }}).
          description: Run `fencepost runbook FencepostStorageFenceWaiting` to see what to do.
      - alert: FencepostStorageFenceInDoubt
        expr: max without (instance, pod, reason) (fencepost_incidents_blocked{reason="StorageFenceInDoubt"})
        labels: {severity: critical}
        annotations:
          summary: The pods of {{ $labels.node }} were released, and its old boot may be able to write again.
          description: Run `fencepost runbook FencepostStorageFenceInDoubt` to see what to do.
      - alert: FencepostAddressFenced
        expr: max without (instance, pod, reason) (fencepost_device_unverified{reason="AddressFenced"})
        labels: {severity: critical}
        annotations:
          summary: A node of the FenceDevice {{ $labels.device }} has an address that is fenced for another, and cannot mount.
          description: Run `fencepost runbook FencepostAddressFenced` to see what to do.
      - alert: FencepostBreakerOpen
        expr: max without (instance, pod, state) (fencepost_policy_breaker{state="Open", mode="Enforce"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Too many nodes of the policy {{ $labels.policy }} are unhealthy, so none is fenced.
          description: Run `fencepost runbook FencepostBreakerOpen` to see what to do.

  - name: fencepost.readiness
    rules:
      - alert: FencepostNothingFenceable
        expr: |
          sum without (instance, pod, policy) (fencepost_nodes_fenceable{mode="Enforce"}) == 0
            and sum without (instance, pod, policy) (fencepost_nodes_unfenceable{mode="Enforce"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: None of the nodes in Enforce mode would be fenced if it died now.
          description: Run `fencepost runbook FencepostNothingFenceable` to see what to do.
      - alert: FencepostNodesUnfenceable
        expr: max without (instance, pod) (fencepost_nodes_unfenceable{mode="Enforce"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: If they died now, {{ $value }} of the nodes of the policy {{ $labels.policy }} would not be fenced.
          description: Run `fencepost runbook FencepostNodesUnfenceable` to see what to do.
      - alert: FencepostDeviceUnverified
        expr: max without (instance, pod, reason) (fencepost_device_unverified)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The FenceDevice {{ $labels.device }} has not passed its check for 15 minutes.
          description: Run `fencepost runbook FencepostDeviceUnverified` to see what to do.
      - alert: FencepostWatchdogUnusable
        expr: max without (instance, pod, state) (fencepost_watchdogs{state="Unusable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The watchdog cannot be used on {{ $value }} of the nodes of the policy {{ $labels.policy }}.
          description: Run `fencepost runbook FencepostWatchdogUnusable` to see what to do.
      - alert: FencepostPolicyNotReady
        expr: max without (instance, pod, mode) (fencepost_policy_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The policy {{ $labels.policy }} does not work as written.
          description: Run `fencepost runbook FencepostPolicyNotReady` to see what to do.
      - alert: FencepostPaused
        expr: max without (instance, pod) (fencepost_nodes_paused{mode="Enforce"}) > 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: A pause has held nodes of the policy {{ $labels.policy }} for 12 hours.
          description: Run `fencepost runbook FencepostPaused` to see what to do.

  - name: fencepost.detection
    rules:
      - alert: FencepostAgentDown
        expr: max without (instance, pod, verdict) (fencepost_node_verdict{verdict="AgentDown"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} has not reported for 10 minutes.
          description: Run `fencepost runbook FencepostAgentDown` to see what to do.
      - alert: FencepostNodeUndecided
        expr: max without (instance, pod, verdict) (fencepost_node_verdict{verdict=~"Unknown|Suspect"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: There has been no clear verdict on {{ $labels.node }} for 15 minutes.
          description: Run `fencepost runbook FencepostNodeUndecided` to see what to do.
      # A probe that a firewall stops altogether, or a target that is down, is not a lossy network.
      - alert: FencepostProbeLoss
        expr: |
          rate(fencepost_agent_probes_lost_total[5m]) / rate(fencepost_agent_probes_total[5m]) > 0.05 < 0.95
            unless on (node) max_over_time(fencepost_agent_targets_lost[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} loses {{ $value | humanizePercentage }} of its {{ $labels.probe }} probes over {{ $labels.family }}.
          description: Run `fencepost runbook FencepostProbeLoss` to see what to do.
      - alert: FencepostAgentLate
        expr: rate(fencepost_agent_late_rounds_total[5m]) / rate(fencepost_agent_rounds_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} runs late, and abstains from {{ $value | humanizePercentage }} of its rounds.
          description: Run `fencepost runbook FencepostAgentLate` to see what to do.
      # A stale report is normal whenever an agent connects again.
      - alert: FencepostReportsDropped
        expr: sum without (instance, pod) (rate(fencepost_reports_dropped_total{cause!="Stale"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The aggregator keeps dropping reports as {{ $labels.cause }}.
          description: Run `fencepost runbook FencepostReportsDropped` to see what to do.

  - name: fencepost.aggregator
    rules:
      - alert: FencepostNoLeader
        expr: absent(fencepost_leader == 1 and fencepost_hearing == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of the aggregator is known to lead, so no node is fenced.
          description: Run `fencepost runbook FencepostNoLeader` to see what to do.
      - alert: FencepostNoStandby
        expr: sum without (instance, pod) (fencepost_hearing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Only one replica of the aggregator works, so nothing would fence its node.
          description: Run `fencepost runbook FencepostNoStandby` to see what to do.
      - alert: FencepostLeaderFlapping
        expr: sum without (instance, pod) (increase(fencepost_leader_terms_total[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The aggregator has had more than 5 new leaders in 30 minutes.
          description: Run `fencepost runbook FencepostLeaderFlapping` to see what to do.
      - alert: FencepostAggregatorStalling
        expr: increase(fencepost_stalls_total[5m]) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The replica at {{ $labels.instance }} keeps stalling, which delays its verdicts.
          description: Run `fencepost runbook FencepostAggregatorStalling` to see what to do.
