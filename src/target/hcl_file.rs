//! One configuration file, in HCL's native syntax or its JSON form, behind one way of asking for blocks.

use std::path::Path;

use hcl::eval::{Context, Evaluate};
use hcl::expr::TemplateExpr;
use hcl::{Expression, ObjectKey, Structure};
use serde_json::{Map, Value};
use tflatch_core::{Error, Result};

#[derive(Clone)]
pub enum Body {
    Native(hcl::Body),
    Json(Map<String, Value>),
}

impl Body {
    /// An error gives only the position: the parsers' messages quote the line, which may hold a secret.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let invalid = |syntax: &str, line: usize, column: usize| {
            Error::config(format!("{} is not valid {syntax} at line {line}, column {column}", path.display()))
                .hint("Correct it, or give the state's address as the target.")
        };
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            return serde_json::from_str(text).map(Self::Json).map_err(|e| invalid("JSON", e.line(), e.column()));
        }
        match hcl::edit::parser::parse_body(text) {
            Ok(body) => Ok(Self::Native(body.into())),
            Err(error) => Err(invalid("HCL", error.location().line(), error.location().column())),
        }
    }

    /// The blocks of a kind that takes no label.
    pub fn blocks(&self, kind: &str) -> Vec<Self> {
        match self {
            Self::Native(body) => {
                body.blocks().filter(|b| b.identifier() == kind).map(|b| Self::Native(b.body.clone())).collect()
            }
            Self::Json(object) => object.get(kind).map(json_bodies).unwrap_or_default(),
        }
    }

    /// The blocks of a kind that takes one label, with it.
    pub fn labelled(&self, kind: &str) -> Vec<(String, Self)> {
        match self {
            Self::Native(body) => body
                .blocks()
                .filter(|block| block.identifier() == kind)
                .filter_map(|block| Some((block.labels.first()?.as_str().to_owned(), Self::Native(block.body.clone()))))
                .collect(),
            Self::Json(object) => object
                .get(kind)
                .into_iter()
                .flat_map(json_objects)
                .flatten()
                .flat_map(|(label, bodies)| json_bodies(bodies).into_iter().map(|body| (label.clone(), body)))
                .collect(),
        }
    }

    /// The arguments, with a nested block as an argument whose value is an object.
    pub fn arguments(&self) -> Vec<(String, Expression)> {
        match self {
            Self::Native(body) => body.iter().map(argument).collect(),
            Self::Json(object) => object
                .iter()
                .filter(|(name, _)| *name != "//")
                .map(|(name, value)| (name.clone(), json_expression(value)))
                .collect(),
        }
    }
}

pub fn evaluate(expression: &Expression, context: &Context<'_>) -> Option<Value> {
    serde_json::to_value(expression.evaluate(context).ok()?).ok()
}

fn argument(structure: &Structure) -> (String, Expression) {
    match structure {
        Structure::Attribute(attribute) => (attribute.key().to_owned(), attribute.expr.clone()),
        Structure::Block(block) => (block.identifier().to_owned(), object(block.body.iter().map(argument))),
    }
}

fn object(fields: impl Iterator<Item = (String, Expression)>) -> Expression {
    Expression::Object(fields.map(|(name, value)| (ObjectKey::from(Expression::String(name)), value)).collect())
}

/// Wherever the JSON form takes an object, it takes a list of them too.
fn json_objects(value: &Value) -> Vec<&Map<String, Value>> {
    match value {
        Value::Array(items) => items.iter().filter_map(Value::as_object).collect(),
        other => other.as_object().into_iter().collect(),
    }
}

fn json_bodies(value: &Value) -> Vec<Body> {
    json_objects(value).into_iter().cloned().map(Body::Json).collect()
}

fn json_expression(value: &Value) -> Expression {
    match value {
        Value::String(text) if text.contains("${") => TemplateExpr::QuotedString(text.clone()).into(),
        Value::Array(items) => Expression::Array(items.iter().map(json_expression).collect()),
        Value::Object(fields) => object(fields.iter().map(|(name, value)| (name.clone(), json_expression(value)))),
        plain => hcl::to_value(plain).map_or(Expression::Null, Expression::from),
    }
}
