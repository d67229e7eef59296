//! One evaluation, inside a worker.
//!
//! Invariant: no value outlives its evaluation. A loaded file remembers the values that it has computed,
//! and so the request that it first saw. So each file is compiled as the body of a function, and only
//! that function is kept: every evaluation calls it afresh.

use std::collections::{HashMap, HashSet};

use rsjsonnet_lang::{
    arena::Arena,
    interner::InternedStr,
    program::{Callbacks, EvalError, EvalStackTraceItem, ImportError, NativeError, Program, Thunk, Value},
    span::{SpanContextId, SpanId},
};
use serde_json::value::RawValue;

use super::{
    faults, functions, import_scan,
    imports::BUILT_IN,
    protocol::{Output, Task},
};
use crate::{json::apply_patch, manifest, objects::POOL_LABEL, review::Review};

const LIBRARY: &str = include_str!("poolgate.libsonnet");
const INPUT: &str = "poolgate.input";
const PATCH_FAULT: &str = "poolgate.patchFault";
const YAML_TO_JSON: &str = "poolgate.yamlToJson";
const READS_TRIGGER: &str = "poolgate.readsTrigger";
const FUNCTION: &str = "poolgate.function";
const MAX_STACK: usize = 500;
const MAX_TRACES: usize = 100;
const MAX_TRACE: usize = 16 << 10;
/// Goes before a file's source. A body reaches as far as it can, so nothing has to go after it. The
/// evaluator's own `parseYaml` misreads octal numbers and merge keys in silence.
const AS_FUNCTION: &str = "local __std = std; local std = (function(own) own { \
    id(x):: x, parseYaml(str):: own.parseJson(own.native('poolgate.yamlToJson')(str)) })(__std); function() ";
/// What one evaluation loads in a file's place. The import is told from others by where it stands.
const CALL: &str = "(import '')()";
/// The evaluator never frees code or field names, so a machine is replaced after this much text.
const LIFE: usize = 512 << 10;

/// From an importer and a path, to a full path and its source.
pub(super) type Fetch<'a> = &'a mut dyn FnMut(&str, &str) -> Result<(String, String), String>;

/// Holds the standard library and the files seen lately, which take longer to load than to run.
pub(super) struct Machine<'p> {
    program: Program<'p>,
    files: Vec<File<'p>>,
    age: usize,
}

impl<'p> Machine<'p> {
    pub fn new(arena: &'p Arena) -> Self {
        let mut program = Program::new(arena);
        program.set_max_stack(MAX_STACK);
        let [input, reads_trigger, patch_fault, patches, object] =
            [INPUT, READS_TRIGGER, PATCH_FAULT, "patches", "obj"].map(|name| program.intern_str(name));
        program.register_native_func(input, &[]);
        program.register_native_func(reads_trigger, &[]);
        program.register_native_func(patch_fault, &[patches, object]);
        program.register_native_func(program.intern_str(YAML_TO_JSON), &[program.intern_str("str")]);
        program.register_native_func(program.intern_str(FUNCTION), &[program.intern_str("call")]);
        Self { program, files: Vec::new(), age: 0 }
    }

    pub fn is_worn(&self) -> bool {
        self.age >= LIFE
    }

    /// The result, or what went wrong and where.
    pub fn run(
        &mut self,
        task: Task,
        template: String,
        input: &str,
        fetch: Fetch<'_>,
        traces: Option<&mut Vec<String>>,
    ) -> Result<Output, String> {
        let Self { program, files, age } = self;
        *age += input.len() / 8;
        let mut run = Run {
            input,
            fetch,
            files,
            age,
            calls: Vec::new(),
            loaded: HashMap::new(),
            fault: None,
            traces,
            read_trigger: false,
        };
        if task == Task::Link {
            return run.link(program, template).map(|()| Output::default());
        }
        let thunk = run.load(program, String::new(), template)?;
        if task == Task::Check {
            return Ok(Output::default());
        }
        let value = program.eval_value(&thunk, &mut run);
        let output = value
            .and_then(|value| program.manifest_json(&value, false))
            .map_err(|error| run.explain(program, &error))?;
        if output.len() > task.max_output() {
            return Err(format!("the result is larger than {} MiB", task.max_output() >> 20));
        }
        if task == Task::Admit {
            try_result(&output, input)?;
        }
        Ok(Output { json: output, read_trigger: run.read_trigger })
    }
}

struct File<'p> {
    context: SpanContextId,
    path: String,
    source: String,
    /// `None` if it did not compile.
    function: Option<Thunk<'p>>,
}

struct Run<'a, 'p> {
    input: &'a str,
    fetch: Fetch<'a>,
    files: &'a mut Vec<File<'p>>,
    age: &'a mut usize,
    /// Each [`CALL`] of this evaluation, and the function that it is for.
    calls: Vec<(SpanContextId, Thunk<'p>)>,
    loaded: HashMap<String, Thunk<'p>>,
    /// Why a callback failed. The evaluator's own error does not carry it.
    fault: Option<String>,
    traces: Option<&'a mut Vec<String>>,
    read_trigger: bool,
}

impl<'p> Run<'_, 'p> {
    fn load(&mut self, program: &mut Program<'p>, path: String, source: String) -> Result<Thunk<'p>, String> {
        if let Some(thunk) = self.loaded.get(&path) {
            return Ok(thunk.clone());
        }
        let function = self.compile(program, &path, source)?;
        let (context, _) = program.span_manager_mut().insert_source_context(CALL.len());
        let call =
            program.load_source(context, CALL.as_bytes(), false, &path).map_err(|error| faults::of_load(&error).1)?;
        *self.age += 8 * CALL.len();
        self.calls.push((context, function));
        self.loaded.insert(path, call.clone());
        Ok(call)
    }

    /// Compiles all that the template may import. A run reads only what it comes to.
    fn link(&mut self, program: &mut Program<'p>, template: String) -> Result<(), String> {
        let mut seen = HashSet::new();
        let mut queue = vec![(String::new(), template)];
        while let Some((importer, source)) = queue.pop() {
            let imports = import_scan::imports(&source);
            self.compile(program, &importer, source)?;
            for import in imports.into_iter().filter(|import| !BUILT_IN.contains(&import.path.as_str())) {
                let (path, source) = (self.fetch)(&importer, &import.path)?;
                if import.is_code && seen.insert(path.clone()) {
                    queue.push((path, source));
                }
            }
        }
        Ok(())
    }

    fn compile(&mut self, program: &mut Program<'p>, path: &str, source: String) -> Result<Thunk<'p>, String> {
        let known = self.files.iter().find(|file| file.path == path && file.source == source);
        if let Some(function) = known.and_then(|file| file.function.clone()) {
            return Ok(function);
        }
        let text = [AS_FUNCTION, &source].concat();
        *self.age += 1024 + text.len();
        let (context, _) = program.span_manager_mut().insert_source_context(text.len());
        let function = program.load_source(context, text.as_bytes(), true, path);
        self.files.push(File { context, path: path.to_owned(), source, function: function.as_ref().ok().cloned() });
        function.map_err(|error| {
            let (span, message) = faults::of_load(&error);
            format!("{}: {message}", self.place(program, span).unwrap_or_default())
        })
    }

    fn file(&self, program: &Program<'p>, span: SpanId) -> Option<(&File<'p>, usize)> {
        let (context, start, _) = program.span_manager().get_span(span);
        Some((self.files.iter().find(|file| file.context == context)?, start.checked_sub(AS_FUNCTION.len())?))
    }

    /// `None` inside the standard and built-in libraries, which the author cannot read.
    fn place(&self, program: &Program<'p>, span: SpanId) -> Option<String> {
        let (file, start) = self.file(program, span).filter(|(file, _)| file.path != BUILT_IN[0])?;
        let before = crate::json::clip(&file.source, start);
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        let name = if file.path.is_empty() { "template" } else { &file.path };
        Some(format!("{name}, line {}, column {column}", before.matches('\n').count() + 1))
    }

    fn explain(&mut self, program: &Program<'p>, error: &EvalError) -> String {
        let (spans, message) = faults::of_eval(error);
        let message = self.fault.take().unwrap_or(message);
        match spans.into_iter().find_map(|span| self.place(program, span)) {
            Some(place) => format!("{place}: {message}"),
            None => message,
        }
    }

    fn read(&mut self, program: &Program<'p>, from: SpanId, path: &str) -> Result<(String, String), String> {
        if BUILT_IN.contains(&path) {
            return Ok((BUILT_IN[0].into(), LIBRARY.into()));
        }
        let importer = self.file(program, from).map(|(file, _)| file.path.clone()).unwrap_or_default();
        (self.fetch)(&importer, path)
    }

    fn fail(&mut self, fault: String) -> ImportError {
        self.fault = Some(fault);
        ImportError
    }
}

impl<'p> Callbacks<'p> for Run<'_, 'p> {
    fn import(&mut self, program: &mut Program<'p>, from: SpanId, path: &str) -> Result<Thunk<'p>, ImportError> {
        let (context, ..) = program.span_manager().get_span(from);
        if let Some((_, function)) = self.calls.iter().find(|(call, _)| *call == context) {
            return Ok(function.clone());
        }
        self.read(program, from, path)
            .and_then(|(path, source)| self.load(program, path, source))
            .map_err(|fault| self.fail(fault))
    }

    fn import_str(&mut self, program: &mut Program<'p>, from: SpanId, path: &str) -> Result<String, ImportError> {
        self.read(program, from, path).map(|(_, source)| source).map_err(|fault| self.fail(fault))
    }

    fn import_bin(&mut self, program: &mut Program<'p>, from: SpanId, path: &str) -> Result<Vec<u8>, ImportError> {
        self.import_str(program, from, path).map(String::into_bytes)
    }

    fn trace(&mut self, program: &mut Program<'p>, message: &str, stack: &[EvalStackTraceItem]) {
        if self.traces.as_ref().is_none_or(|traces| traces.len() >= MAX_TRACES) {
            return;
        }
        let place = faults::callers(stack).find_map(|span| self.place(program, span)).unwrap_or_default();
        if let Some(traces) = &mut self.traces {
            traces.push(format!("{place}: {}", crate::json::clip(message, MAX_TRACE)));
        }
    }

    fn native_call(
        &mut self,
        program: &mut Program<'p>,
        name: InternedStr<'p>,
        args: &[Value<'p>],
    ) -> Result<Value<'p>, NativeError> {
        match (name.value(), args) {
            (INPUT, []) => Ok(Value::string(self.input)),
            (READS_TRIGGER, []) => {
                self.read_trigger = true;
                Ok(Value::bool(true))
            }
            (PATCH_FAULT, [patches, object]) => {
                let mut json = |value| program.manifest_json(value, false).map_err(|_| NativeError);
                Ok(try_patch(&json(patches)?, &json(object)?)
                    .map_or_else(|fault| Value::string(&fault), |()| Value::null()))
            }
            (YAML_TO_JSON, [text]) => {
                let parsed =
                    text.to_string().ok_or("it takes a string".into()).and_then(|text| manifest::parse_yaml(&text));
                parsed.map(|value| Value::string(&value.to_string())).map_err(|fault| {
                    self.fault = Some(format!("std.parseYaml: {fault}"));
                    NativeError
                })
            }
            (FUNCTION, [call]) => match functions::call(&call.to_string().ok_or(NativeError)?) {
                Ok(result) => Ok(Value::string(&result.to_string())),
                Err(fault) => {
                    self.fault = Some(fault);
                    Err(NativeError)
                }
            },
            _ => Err(NativeError),
        }
    }
}

/// The API server's error for a patch that does not apply names no webhook. The patch is tried
/// here, in the cage, because a few `copy` operations can fill any amount of memory.
fn try_result(output: &str, review: &str) -> Result<(), String> {
    // The server reads a list as a verdict too, so anything but an object must stop here.
    let verdict: HashMap<String, &RawValue> = serde_json::from_str(output)
        .map_err(|_| "the template's result cannot be used: it must come from allowed(), denied() or patched()")?;
    let Some(patches) = verdict.get("patches").filter(|patches| patches.get() != "null") else { return Ok(()) };
    let request = Review::parse(review).map_err(|error| error.to_string())?.request?;
    // There is no object on a DELETE, and the server then sends no patch.
    request.object.map_or(Ok(()), |object| try_patch(patches.get(), object.get()))
}

fn try_patch(patches: &str, object: &str) -> Result<(), String> {
    if serde_json::from_str::<[(); 0]>(patches).is_ok() {
        return Ok(());
    }
    let mut object: serde_json::Value =
        serde_json::from_str(object).map_err(|error| format!("the object cannot be patched: {error}"))?;
    let pool = Some(object["metadata"]["labels"][POOL_LABEL].clone())
        .filter(|pool| object["kind"] == "Pod" && !pool.is_null());
    apply_patch(&mut object, patches).map_err(|error| error.to_string())?;
    // Without its label the pod would never reach /validate, whatever else the patch did to it.
    match pool {
        Some(pool) if object["metadata"]["labels"][POOL_LABEL] != pool => {
            Err(format!("the patch must not change the label {POOL_LABEL}"))
        }
        _ => Ok(()),
    }
}
