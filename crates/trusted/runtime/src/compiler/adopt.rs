//! Gives a snapshot the exports through which the node puts handles back into each of its instances.
//!
//! Each takes an owned handle and does nothing, so that the handle stays in the instance's next free slot.

use std::collections::BTreeSet;

use wasm_encoder::{
    Alias, CanonicalFunctionSection, CodeSection, ComponentAliasSection, ComponentExportKind as Kind,
    ComponentExportSection, ComponentSection, ComponentTypeSection, ComponentValType, ExportKind, ExportSection,
    Function, FunctionSection, InstanceSection, Module, ModuleSection, TypeSection, ValType,
};
use wasmparser::component_types::ComponentEntityType;
use wasmparser::{Validator, WasmFeatures};
use wasmtime::Result;
use wasmtime::error::Context;

use super::child::imports;
use crate::snapshot::Handle;

pub(super) fn add_exports(mut component: Vec<u8>, handles: &[Handle]) -> Result<Vec<u8>> {
    let types = Validator::new_with_features(WasmFeatures::all()).validate_all(&component)?;
    let types = types.as_ref();
    let mut resources = Vec::new();
    for (interface, resource) in handles.iter().map(|handle| handle.resource()).collect::<BTreeSet<_>>() {
        let import = imports(&component).find(|name| name.starts_with(interface));
        let import = import.and_then(|name| types.component_item_for_import(name)).map(|item| item.ty);
        let is_it = |at: &u32| matches!(import, Some(ComponentEntityType::Instance(id)) if id == types.component_instance_at(*at));
        resources.push(((0..types.component_instance_count()).find(is_it).context("it lacks an import")?, resource));
    }

    let (instance, keep) = (types.core_instance_count(), types.function_count());
    ModuleSection(&keeper()).append_to_component(&mut component);
    InstanceSection::new()
        .instantiate::<[(&str, _); 0], _>(types.module_count(), [])
        .append_to_component(&mut component);
    let alias = Alias::CoreInstanceExport { instance, kind: ExportKind::Func, name: "keep" };
    ComponentAliasSection::new().alias(alias).append_to_component(&mut component);
    for (count, (instance, name)) in (0..).zip(resources) {
        // Each adds three types, and two functions, since an export is one too.
        let (resource, function) =
            (types.component_type_count() + 3 * count, types.component_function_count() + 2 * count);
        let alias = Alias::InstanceExport { instance, kind: Kind::Type, name };
        ComponentAliasSection::new().alias(alias).append_to_component(&mut component);
        let mut signature = ComponentTypeSection::new();
        signature.defined_type().own(resource);
        signature.function().params([("handle", ComponentValType::Type(resource + 1))]).result(None);
        signature.append_to_component(&mut component);
        CanonicalFunctionSection::new().lift(keep, resource + 2, []).append_to_component(&mut component);
        let export = Handle::export(name);
        ComponentExportSection::new()
            .export(export.as_str(), Kind::Func, function, None)
            .append_to_component(&mut component);
    }
    Ok(component)
}

fn keeper() -> Module {
    let (mut module, mut types, mut body) = (Module::new(), TypeSection::new(), Function::new([]));
    types.ty().function([ValType::I32], []);
    body.instructions().end();
    module.section(&types).section(FunctionSection::new().function(0));
    module
        .section(ExportSection::new().export("keep", ExportKind::Func, 0))
        .section(CodeSection::new().function(&body));
    module
}
