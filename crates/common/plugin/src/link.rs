//! Turns the stubs of a component into imports of modules.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Result, ensure};
use cloister_crypto::Digest;
use wasm_encoder::{
    Alias, Component, ComponentAliasSection, ComponentImportSection, ComponentOuterAliasKind, ComponentSectionId as Id,
    ComponentTypeRef, CoreTypeSection, RawSection, SectionId,
};
use wasmparser::{ComponentInstance, Instance, MemoryType};

use crate::stub::{stands_for, type_of};
use crate::weight::{passive_elements, weight};
use crate::{Section, Shift, only_instantiates_modules, sections};

/// Levels of components within components.
const DEPTH: u32 = 32;

/// What the instances that something makes add up to.
type Census = HashMap<Counted, u64>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counted {
    Instances(Digest),
    OwnElements,
    OwnWeight,
}

/// A component as the compiler takes it.
#[derive(Default)]
pub struct Linked<'a> {
    /// Its bytes.
    pub wasm: Cow<'a, [u8]>,
    /// The plugins that it imports, each under its [`import_name`].
    pub plugins: Vec<Digest>,
    /// How many instances it makes of each, in the same order.
    pub instances: Vec<u64>,
    /// Bytes of passive elements in all instances of its own modules, if those can be counted.
    pub elements: Option<u64>,
    /// The most that one such instance has.
    pub most_elements: u64,
    /// The [`weight`] of all those instances, if they can be counted.
    pub weight: Option<u64>,
    /// Bytes in the largest memory that one of its modules starts with.
    pub initial_memory: u64,
    /// The place of each among `plugins`.
    places: HashMap<Digest, u32>,
}

/// The name under which a plugin is imported.
pub fn import_name(plugin: Digest) -> String {
    format!("cloister-plugin-x{plugin}")
}

/// Imports each plugin at the root, and puts an alias of that import where its stub was.
pub fn link(component: &[u8]) -> Result<Linked<'_>> {
    let (mut linked, mut types) = (Linked { wasm: component.into(), ..Linked::default() }, CoreTypeSection::new());
    let (is_plain, census) = linked.survey(component, &mut types, 0)?;
    let total = |counted| census.get(&counted).copied().unwrap_or(0);
    [linked.elements, linked.weight] = [Counted::OwnElements, Counted::OwnWeight].map(|it| is_plain.then(|| total(it)));
    if linked.plugins.is_empty() {
        return Ok(linked);
    }
    ensure!(is_plain, "it has plugins, and also imports or exports modules or components");
    linked.instances = linked.plugins.iter().map(|plugin| total(Counted::Instances(*plugin))).collect();
    let (mut root, mut imports) = (Component::new(), ComponentImportSection::new());
    for (index, plugin) in (0..).zip(&linked.plugins) {
        imports.import(import_name(*plugin).as_str(), ComponentTypeRef::Module(index));
    }
    root.section(&types).section(&imports);
    Ok(Linked { wasm: linked.replace(component, root, 0)?.into(), ..linked })
}

impl Linked<'_> {
    /// Whether it [only instantiates](only_instantiates_modules) at every depth. The census holds only if so.
    fn survey(&mut self, component: &[u8], types: &mut CoreTypeSection, depth: u32) -> Result<(bool, Census)> {
        ensure!(depth < DEPTH, "it nests components over {DEPTH} deep");
        let parts = sections(component)?;
        let mut is_plain = only_instantiates_modules(&parts)?;
        let (mut modules, mut components) = (Vec::new(), Vec::new());
        for part in &parts {
            if part.is(Id::Component) {
                let (is_nested_plain, nested) = self.survey(part.data, types, depth + 1)?;
                is_plain &= is_nested_plain;
                components.push(nested);
            } else if part.is(Id::CoreModule) {
                let plugin = stands_for(part.data)?;
                let elements = passive_elements(part.data)?;
                self.most_elements = self.most_elements.max(elements);
                modules.push(match plugin {
                    Some(plugin) => Census::from([(Counted::Instances(plugin), 1)]),
                    None => Census::from([(Counted::OwnElements, elements), (Counted::OwnWeight, weight(part.data)?)]),
                });
                if let Some(plugin) = plugin.filter(|plugin| !self.places.contains_key(plugin)) {
                    types.ty().module(&type_of(part.data)?);
                    self.places.insert(plugin, self.plugins.len() as u32);
                    self.plugins.push(plugin);
                }
                for section in sections(part.data)?.iter().filter(|section| section.is(SectionId::Memory)) {
                    let bytes =
                        |it: &MemoryType| it.initial.saturating_mul(1 << it.page_size_log2.unwrap_or(16).min(16));
                    self.initial_memory = section.items()?.iter().map(bytes).fold(self.initial_memory, u64::max);
                }
            }
        }
        Ok((is_plain, count_instances(&parts, &modules, &components)?))
    }

    fn replace(&self, component: &[u8], mut into: Component, depth: u32) -> Result<Vec<u8>> {
        for part in sections(component)? {
            let plugin = if part.is(Id::CoreModule) { stands_for(part.data)? } else { None };
            if let Some(&index) = plugin.and_then(|plugin| self.places.get(&plugin)) {
                let alias = Alias::Outer { kind: ComponentOuterAliasKind::CoreModule, count: depth, index };
                into.section(ComponentAliasSection::new().alias(alias));
            } else if part.is(Id::Component) {
                into.section(&RawSection { id: part.id, data: &self.replace(part.data, Component::new(), depth + 1)? });
            } else if part.is(Id::CoreInstance) && depth == 0 {
                into.section(&Shift { modules: self.plugins.len() as u32, ..Shift::default() }.core_instances(&part)?);
            } else {
                into.section(&part.raw());
            }
        }
        Ok(into.finish())
    }
}

/// The census of a component, from those of the modules and components that it defines.
fn count_instances(parts: &[Section], modules: &[Census], components: &[Census]) -> Result<Census> {
    let mut census = Census::new();
    let mut add = |made: Option<&Census>| {
        for (counted, count) in made.into_iter().flatten() {
            let sum = census.entry(*counted).or_insert(0);
            *sum = u64::saturating_add(*sum, *count);
        }
    };
    for part in parts {
        if part.is(Id::CoreInstance) {
            for instance in part.items::<Instance>()? {
                if let Instance::Instantiate { module_index, .. } = instance {
                    add(modules.get(module_index as usize));
                }
            }
        } else if part.is(Id::Instance) {
            for instance in part.items::<ComponentInstance>()? {
                if let ComponentInstance::Instantiate { component_index, .. } = instance {
                    add(components.get(component_index as usize));
                }
            }
        }
    }
    Ok(census)
}
