//! A check's templates become a policy's `remediation` steps and fencing methods.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_proto::core::policy::{AfterRelease, Method};
use fencepost_proto::crd::{FencingSpec, RemediationAction, RemediationStep, TemplateSpec, patterns};

use super::check::A_MONTH;
use super::field::{Field, NAME, TextRule, regex};
use super::layout::{Check, Setting};
use super::object::{Kind, Object};
use super::parameters::Parameters;
use super::report::Report;

static API_VERSION: TextRule =
    TextRule::new("a group and a version", 317, || regex(&format!("^{}/[a-z0-9]+$", patterns::NAME)));
static TEMPLATE_KIND: TextRule =
    TextRule::new("a kind that ends in Template", 63, || regex(patterns::TEMPLATE_KIND));

/// It switches a BareMetalHost off and on.
const METAL3_TEMPLATE: &str = "Metal3RemediationTemplate";

pub struct Steps {
    pub remediation: Vec<RemediationStep>,
    pub fencing: Option<FencingSpec>,
    /// Those of the templates that are in the input.
    pub templates: Vec<String>,
}

pub fn of(check: &Check, input: &[Object], report: &mut Report) -> Result<Steps> {
    let named = named(check, report)?;
    // Fence must come last, so it can stand only for the fencing templates at the end.
    let kept = named.iter().rposition(|(template, _)| method(template).is_none()).map_or(0, |at| at + 1);
    let (mut remediation, mut methods, mut templates) = (Vec::new(), Vec::new(), Vec::new());
    let mut after_release = None;
    for (at, (template, timeout)) in named.iter().enumerate() {
        let label = format!("{} {}", template.kind, template.name);
        let mut say = |remark: &str| report.note(check.object, format!("{label} {remark}"));
        if let Some(meant) = Kind::misspelt_as(&template.kind) {
            say(&format!("can never be found: its kind is spelled {meant}"));
        }
        match (method(template), at < kept) {
            (None, _) if check.api.is_cluster_api() => say(
                "is in the management cluster, so its Template step can never start: replace it with {action: Fence}",
            ),
            (None, _) => say("stays a Template step: keep it and its operator"),
            (Some(_), true) => {
                say("stays a Template step, since a Fence step must come last: keep it and its operator")
            }
            (Some(_), false) if timeout.is_some() => say("becomes the Fence step, which has no timeout"),
            (Some(_), false) => {}
        }
        if at < kept {
            let (template, timeout) = (Some(template.clone()), timeout.clone());
            remediation.push(RemediationStep {
                template,
                timeout,
                ..RemediationStep::new(RemediationAction::Template)
            });
        }
        methods.extend(method(template).filter(|method| !methods.contains(method)));
        let given = find(template, input);
        templates.extend(given.map(Object::to_string));
        match (Kind::named(&template.kind), given) {
            (Some(Kind::AgentTemplate), Some(given)) => {
                let stays_off = Parameters::read(given).is_ok_and(|parameters| parameters.stay_off());
                after_release = after_release.or(stays_off.then_some(AfterRelease::StayOff));
            }
            (Some(Kind::AgentTemplate), None) => {
                say("is not in the input, so its FenceDevices are missing: import it too")
            }
            (Some(Kind::SelfTemplate), given) => {
                if given.is_none() {
                    say("is not in the input, and nothing in it is needed");
                }
                say(
                    "gives the method Watchdog: set the chart's watchdog.device once Self Node Remediation no longer uses it",
                );
            }
            _ => {}
        }
    }
    if kept < named.len() || named.is_empty() {
        remediation.push(RemediationStep::new(RemediationAction::Fence));
    }
    check.get(Setting::Escalations).at_most(remediation.len(), 8)?;
    if named.is_empty() {
        report.note(check.object, "it names no template: the policy fences the node, and deletes no Machine");
    }
    let lacks_devices =
        methods.is_empty() || named.iter().any(|(template, _)| template.kind == METAL3_TEMPLATE);
    if lacks_devices && !input.iter().any(|it| it.kind == Kind::Host) {
        report.note(
            check.object,
            "a dead node is fenced by the method Power, which needs a FenceDevice for it",
        );
    }
    let fencing = (!methods.is_empty()).then(|| FencingSpec {
        methods: Some(methods),
        after_release,
        ..Default::default()
    });
    Ok(Steps { remediation, fencing, templates })
}

/// The templates in their order, each with its timeout.
fn named(check: &Check, report: &mut Report) -> Result<Vec<(TemplateSpec, Option<String>)>> {
    let (only, escalations, check) =
        (check.get(Setting::Template), check.get(Setting::Escalations), check.object);
    let mut steps = Vec::new();
    for step in escalations.items()? {
        let timeout = report.bounded(check, &step.get("timeout"), Duration::from_secs(1)..=A_MONTH)?;
        let template = reference(check, &step.get("remediationTemplate"), report)?;
        report.note_others(check, &step, &["order", "timeout", "remediationTemplate"])?;
        ensure!(steps.iter().all(|(_, known, _)| *known != template), "{step} repeats a template");
        steps.push((step.get("order").number()?, template, Some(timeout)));
    }
    if only.given().is_some() {
        ensure!(steps.is_empty(), "{only} and {escalations} exclude each other");
        return Ok(vec![(reference(check, &only, report)?, None)]);
    }
    steps.sort_by_key(|(order, ..)| *order);
    Ok(steps.into_iter().map(|(_, template, timeout)| (template, timeout)).collect())
}

fn reference(check: &Object, field: &Field<'_>, report: &mut Report) -> Result<TemplateSpec> {
    report.note_others(check, field, &["apiVersion", "kind", "namespace", "name"])?;
    Ok(TemplateSpec {
        api_version: field.get("apiVersion").matching(&API_VERSION)?,
        kind: field.get("kind").matching(&TEMPLATE_KIND)?,
        namespace: field.get("namespace").optional_name()?.or_else(|| check.namespace.clone()),
        name: field.get("name").matching(&NAME)?,
    })
}

/// The method that does the template's work.
fn method(template: &TemplateSpec) -> Option<Method> {
    match Kind::named(&template.kind) {
        Some(Kind::AgentTemplate) => Some(Method::Power),
        Some(Kind::SelfTemplate) => Some(Method::Watchdog),
        _ => (template.kind == METAL3_TEMPLATE).then_some(Method::Power),
    }
}

fn find<'a>(template: &TemplateSpec, input: &'a [Object]) -> Option<&'a Object> {
    let candidates = input.iter().filter(|object| {
        Some(object.kind) == Kind::named(&template.kind)
            && object.answers_to(template.namespace.as_deref(), &template.name)
    });
    candidates.max_by_key(|object| object.namespace == template.namespace)
}
