//! Checks the names in a parsed expression, and wraps its parts in calls to the `runtime`.

use std::{collections::BTreeSet, mem};

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, operators},
};

use super::runtime::{BUILD, CALL, ENV, FIELDS, LACKING, LOOP, MAX_ARGUMENTS, METER, METHOD, READ};
use crate::json::clip;

/// Kubernetes' parser stops at the same depth.
const MAX_DEPTH: usize = 250;

/// Their work or their result may grow with the product of their arguments' sizes.
const QUADRATIC: [&str; 12] = [
    "distinct",
    "find",
    "findAll",
    "format",
    "indexOf",
    "join",
    "lastIndexOf",
    "matches",
    "replace",
    "sets.contains",
    "sets.equivalent",
    "sets.intersects",
];

pub(super) struct Rewriter<'a> {
    declared: &'a [&'a str],
    /// The variables of the loops that we are in.
    locals: Vec<String>,
    depth: usize,
    found: Summary,
}

/// What an expression has in it.
#[derive(Default)]
pub(super) struct Summary {
    /// Those of the declared names that it reads.
    pub inputs: BTreeSet<String>,
    pub depth: usize,
    /// The first function that it calls and we do not have.
    pub lacking: Option<String>,
}

impl<'a> Rewriter<'a> {
    pub fn run(tree: &mut IdedExpr, declared: &'a [&'a str]) -> Result<Summary, String> {
        let mut rewriter = Self { declared, locals: Vec::new(), depth: 0, found: Summary::default() };
        rewriter.visit(tree)?;
        Ok(rewriter.found)
    }

    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        self.depth += 1;
        self.found.depth = self.found.depth.max(self.depth);
        if self.depth > MAX_DEPTH {
            return Err(format!("is nested more than {MAX_DEPTH} deep"));
        }
        match self.global_name(node) {
            Some(name) if self.declared.contains(&name.as_str()) => self.visit_input(node, name),
            Some(name) if ENV.types().find_type(&name).is_some() => {}
            Some(name) if !self.declared.iter().any(|input| name.starts_with(&format!("{input}."))) => {
                return Err(format!("has an undeclared reference to '{}'", clip(&name, 200)));
            }
            _ => self.visit_parts(node)?,
        }
        self.depth -= 1;
        Ok(())
    }

    fn visit_input(&mut self, node: &mut IdedExpr, name: String) {
        self.found.inputs.insert(name);
        wrap(READ, node);
    }

    fn visit_parts(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        match &mut node.expr {
            Expr::Literal(_) => {}
            // The crate knows a loop by the shape of its accumulator's step.
            Expr::Ident(name) if is_accumulator(name) => {}
            Expr::Ident(_) => wrap(READ, node),
            Expr::Select(select) => {
                let name = self.global_name(&select.operand).map(|operand| format!("{operand}.{}", select.field));
                if select.test && name.is_some_and(|name| self.declared.contains(&name.as_str())) {
                    node.expr = Expr::Literal(LiteralValue::Boolean(true.into()));
                } else {
                    self.visit_as(FIELDS, &mut select.operand)?;
                }
            }
            Expr::List(list) => list.elements.iter_mut().try_for_each(|item| self.visit_as(BUILD, item))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { return Err("is not CEL".into()) };
                    self.visit_as(BUILD, &mut entry.key)?;
                    self.visit_as(BUILD, &mut entry.value)?;
                }
            }
            Expr::Comprehension(fold) => self.visit_loop(fold)?,
            Expr::Call(call) if is_operator(&call.func_name) => {
                if self.visit_operator(call)? {
                    wrap(BUILD, node);
                }
            }
            Expr::Call(call) => {
                *node = self.function(mem::take(call))?;
                wrap(BUILD, node);
            }
            Expr::Struct(_) | Expr::Unspecified => return Err("builds an object, which only a mutation may".into()),
        }
        Ok(())
    }

    fn visit_as(&mut self, function: &str, node: &mut IdedExpr) -> Result<(), String> {
        self.visit(node)?;
        wrap(function, node);
        Ok(())
    }

    fn visit_loop(&mut self, fold: &mut ComprehensionExpr) -> Result<(), String> {
        self.visit_as(LOOP, &mut fold.iter_range)?;
        self.visit(&mut fold.accu_init)?;
        let outer = self.locals.len();
        self.locals.push(fold.accu_var.clone());
        self.visit(&mut fold.result)?;
        self.locals.extend([&fold.iter_var].into_iter().chain(&fold.iter_var2).cloned());
        self.visit(&mut fold.loop_cond)?;
        self.visit(&mut fold.loop_step)?;
        self.locals.truncate(outer);
        Ok(())
    }

    /// Returns whether it builds a value that is yet to be charged.
    fn visit_operator(&mut self, call: &mut CallExpr) -> Result<bool, String> {
        let is_step =
            matches!(call.args.first(), Some(IdedExpr { expr: Expr::Ident(name), .. }) if is_accumulator(name));
        for (index, argument) in call.args.iter_mut().enumerate() {
            match call.func_name.as_str() {
                operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT if index == 0 => {
                    self.visit_as(FIELDS, argument)?;
                }
                MAP_INSERT if index > 0 => self.visit_as(BUILD, argument)?,
                _ => self.visit(argument)?,
            }
        }
        Ok(call.func_name == operators::ADD && !is_step)
    }

    fn function(&mut self, mut call: CallExpr) -> Result<IdedExpr, String> {
        let namespace = call.target.as_deref().and_then(|target| self.global_name(target));
        let is_input = |name: &str| self.declared.iter().any(|input| input.split('.').next() == name.split('.').next());
        if let Some(namespace) = namespace.filter(|name| !is_input(name)) {
            call.func_name = format!("{namespace}.{}", call.func_name);
            call.target = None;
        }
        call.target.as_deref_mut().into_iter().chain(&mut call.args).try_for_each(|part| self.visit(part))?;

        let name = literal(&call.func_name);
        if ENV.function(&call.func_name).is_none() {
            self.found.lacking.get_or_insert_with(|| clip(&call.func_name, 200).to_owned());
            let target = call.target.map_or_else(|| literal(""), |target| *target);
            return Ok(metered(LACKING, [name, target]));
        }
        if QUADRATIC.contains(&call.func_name.as_str()) && call.args.len() < MAX_ARGUMENTS {
            let function = if call.target.is_some() { METHOD } else { CALL };
            return Ok(metered(function, [name].into_iter().chain(call.target.map(|target| *target)).chain(call.args)));
        }
        if matches!(call.func_name.as_str(), "or" | "orValue")
            && let (Some(optional), [fallback]) = (&mut call.target, call.args.as_mut_slice())
        {
            return Ok(lazy_fallback(mem::take(optional), mem::take(fallback), call.func_name == "orValue"));
        }
        Ok(node(Expr::Call(call)))
    }

    /// Such as `object.spec`, unless it starts at the variable of a loop.
    fn global_name(&self, node: &IdedExpr) -> Option<String> {
        let mut fields = Vec::new();
        let mut part = &node.expr;
        while let Expr::Select(select) = part
            && !select.test
        {
            fields.push(select.field.as_str());
            part = &select.operand.expr;
        }
        let Expr::Ident(root) = part else { return None };
        fields.push(root);
        fields.reverse();
        (!self.locals.contains(root)).then(|| fields.join("."))
    }
}

const MAP_INSERT: &str = "cel.@mapInsert";

fn is_operator(function: &str) -> bool {
    matches!(function, operators::IN | operators::NOT_STRICTLY_FALSE | MAP_INSERT)
        || function.starts_with(['_', '!', '-']) && function.ends_with(['_', ']'])
}

fn is_accumulator(variable: &str) -> bool {
    variable.starts_with('@')
}

/// The crate would evaluate the fallback even if it is not needed, and fail with it. A loop over nothing binds a name.
fn lazy_fallback(optional: IdedExpr, fallback: IdedExpr, unwraps: bool) -> IdedExpr {
    const NAME: &str = "@optional";
    let bound = || node(Expr::Ident(NAME.into()));
    let method = |name: &str| {
        node(Expr::Call(CallExpr { func_name: name.into(), target: Some(bound().into()), args: Vec::new() }))
    };
    let args = vec![method("hasValue"), if unwraps { method("value") } else { bound() }, fallback];
    node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: node(Expr::List(ListExpr::default())),
        iter_var: "@unused".into(),
        iter_var2: None,
        accu_var: NAME.into(),
        accu_init: optional,
        loop_cond: node(Expr::Literal(LiteralValue::Boolean(false.into()))),
        loop_step: bound(),
        result: node(Expr::Call(CallExpr { func_name: operators::CONDITIONAL.into(), target: None, args })),
    })))
}

fn wrap(function: &str, part: &mut IdedExpr) {
    *part = metered(function, [mem::take(part)]);
}

fn metered(function: &str, arguments: impl IntoIterator<Item = IdedExpr>) -> IdedExpr {
    let args = [node(Expr::Ident(METER.into()))].into_iter().chain(arguments).collect();
    node(Expr::Call(CallExpr { func_name: function.into(), target: None, args }))
}

fn literal(text: &str) -> IdedExpr {
    node(Expr::Literal(LiteralValue::String(text.to_owned().into())))
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}
