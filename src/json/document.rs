//! [`JsonBuf`] owns a JSON value, and [`Json`] is the view through which it is read.
//!
//! What was parsed never changes, and is shared by every clone and by every part that is taken out.
//! An edit opens only the lists and objects on its path. So a pool, the pods that it would make and
//! each replica count that is tried all stand on one copy of the request.

use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use serde_json::{Number, Value};

use super::{
    flat::{Flat, Node, Slot, Span, compare},
    path::{Path, Segment},
};

/// Up to this many fields, a scan that compares lengths first is faster than a binary search.
const SCAN: usize = 16;

#[derive(Clone, Default)]
pub(crate) struct JsonBuf(Owned);

#[derive(Clone, Default)]
enum Owned {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(Arc<str>),
    List(Vec<JsonBuf>),
    Object(Fields),
    Parsed(Arc<Flat>, Slot),
}

/// The fields of an object that was built or edited, in order of their keys.
#[derive(Clone)]
struct Fields {
    /// What the untouched fields stand on.
    flat: Arc<Flat>,
    list: Vec<Field>,
}

#[derive(Clone)]
enum Field {
    Untouched(Node),
    /// It was parsed, and is on the path of an edit.
    Opened(Span, JsonBuf),
    Set(Arc<str>, JsonBuf),
}

/// Reads as `Value` does: whatever is absent, or is asked of a value of another type, is null.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a>(View<'a>);

#[derive(Clone, Copy)]
enum View<'a> {
    Parsed(&'a Arc<Flat>, &'a Slot),
    Owned(&'a Owned),
}

/// What a value is, with its contents if it is a scalar.
#[derive(Debug, PartialEq)]
pub(crate) enum Type<'a> {
    Null,
    Bool(bool),
    Number(Number),
    String(&'a str),
    List,
    Object,
}

impl<'a> Json<'a> {
    pub const NULL: Self = Self(View::Owned(&Owned::Null));

    pub fn get(self, key: &str) -> Self {
        self.field(key).unwrap_or(Self::NULL)
    }

    pub fn item(self, index: usize) -> Self {
        self.step(&Segment::Index(index)).unwrap_or(Self::NULL)
    }

    pub fn at(self, path: &Path) -> Self {
        self.find(path).unwrap_or(Self::NULL)
    }

    /// As [`Self::at`], but tells what is absent from what is null.
    pub fn find(self, path: &Path) -> Option<Self> {
        path.0.iter().try_fold(self, Self::step)
    }

    pub fn step(self, segment: &Segment) -> Option<Self> {
        match segment {
            Segment::Key(key) => self.field(key),
            Segment::Index(index) if self.is_list() && *index < self.len() => Some(self.child(*index)),
            Segment::Index(_) => None,
        }
    }

    /// The items of a list. Anything else has none.
    pub fn items(self) -> impl ExactSizeIterator<Item = Self> + DoubleEndedIterator + Clone {
        let len = if self.is_list() { self.len() } else { 0 };
        (0..len).map(move |index| self.child(index))
    }

    /// The fields of an object, in order of their keys. Anything else has none.
    pub fn entries(self) -> impl ExactSizeIterator<Item = (&'a str, Self)> + Clone {
        let len = if self.is_object() { self.len() } else { 0 };
        (0..len).map(move |index| self.entry(index))
    }

    /// How many items or fields it has.
    pub fn len(self) -> usize {
        match self.0 {
            View::Parsed(flat, &(Slot::List(span) | Slot::Object(span))) => flat.children(span).len(),
            View::Owned(Owned::List(items)) => items.len(),
            View::Owned(Owned::Object(fields)) => fields.list.len(),
            _ => 0,
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn is_null(self) -> bool {
        matches!(self.0, View::Parsed(_, Slot::Null) | View::Owned(Owned::Null))
    }

    pub fn is_list(self) -> bool {
        matches!(self.0, View::Parsed(_, Slot::List(_)) | View::Owned(Owned::List(_)))
    }

    pub fn is_object(self) -> bool {
        matches!(self.0, View::Parsed(_, Slot::Object(_)) | View::Owned(Owned::Object(_)))
    }

    pub fn as_str(self) -> Option<&'a str> {
        match self.0 {
            View::Parsed(flat, &Slot::String(span)) => Some(flat.str(span)),
            View::Owned(Owned::String(text)) => Some(text),
            _ => None,
        }
    }

    /// A string's text. Go reads an absent string as empty, and so does this.
    pub fn text(self) -> &'a str {
        self.as_str().unwrap_or_default()
    }

    pub fn as_bool(self) -> Option<bool> {
        if let Type::Bool(value) = self.r#type() { Some(value) } else { None }
    }

    pub fn as_i64(self) -> Option<i64> {
        if let Type::Number(number) = self.r#type() { number.as_i64() } else { None }
    }

    pub fn as_u64(self) -> Option<u64> {
        if let Type::Number(number) = self.r#type() { number.as_u64() } else { None }
    }

    /// A number of replicas. What is absent or negative is 0.
    pub fn as_count(self) -> u32 {
        self.as_u64().map_or(0, |count| count.try_into().unwrap_or(u32::MAX))
    }

    pub fn r#type(self) -> Type<'a> {
        match self.0 {
            View::Parsed(_, &Slot::Bool(value)) | View::Owned(&Owned::Bool(value)) => Type::Bool(value),
            View::Parsed(_, &Slot::Unsigned(bytes)) => Type::Number(u64::from_ne_bytes(bytes).into()),
            View::Parsed(_, &Slot::Signed(bytes)) => Type::Number(i64::from_ne_bytes(bytes).into()),
            View::Parsed(_, &Slot::Float(bytes)) => {
                Number::from_f64(f64::from_ne_bytes(bytes)).map_or(Type::Null, Type::Number)
            }
            View::Owned(Owned::Number(number)) => Type::Number(number.clone()),
            _ if self.is_list() => Type::List,
            _ if self.is_object() => Type::Object,
            _ => self.as_str().map_or(Type::Null, Type::String),
        }
    }

    /// What a message calls its type.
    pub fn type_name(self) -> &'static str {
        match self.r#type() {
            Type::Null => "null",
            Type::Bool(_) => "a boolean",
            Type::Number(_) => "a number",
            Type::String(_) => "a string",
            Type::List => "a list",
            Type::Object => "an object",
        }
    }

    /// Whether it is known, without a walk, to hold no more values and no longer key than these.
    pub fn is_surely_within(self, values: usize, key_size: usize) -> bool {
        matches!(self.0, View::Parsed(flat, _) if flat.nodes.len() <= values && flat.longest_key <= key_size)
    }

    /// Copies nothing that was parsed.
    pub fn to_buf(self) -> JsonBuf {
        match self.0 {
            View::Parsed(flat, slot) => JsonBuf(Owned::Parsed(flat.clone(), *slot)),
            View::Owned(owned) => JsonBuf(owned.clone()),
        }
    }

    fn field(self, key: &str) -> Option<Self> {
        match self.0 {
            View::Parsed(flat, &Slot::Object(span)) => {
                let fields = flat.children(span);
                let index = if fields.len() <= SCAN {
                    fields.iter().position(|field| flat.is_key(field.key, key.as_bytes()))?
                } else {
                    fields.binary_search_by(|field| compare(flat.bytes(field.key), key.as_bytes())).ok()?
                };
                Some(Self(View::Parsed(flat, &fields[index].value)))
            }
            View::Owned(Owned::Object(fields)) => fields.position(key).map(|index| fields.value(index)),
            _ => None,
        }
    }

    #[inline]
    fn child(self, index: usize) -> Self {
        match self.0 {
            View::Parsed(flat, &Slot::List(span)) => Self(View::Parsed(flat, &flat.children(span)[index].value)),
            View::Owned(Owned::List(items)) => items[index].view(),
            _ => Self::NULL,
        }
    }

    #[inline(always)]
    fn entry(self, index: usize) -> (&'a str, Self) {
        match self.0 {
            View::Parsed(flat, &Slot::Object(span)) => Self::of_node(flat, &flat.children(span)[index]),
            View::Owned(Owned::Object(fields)) => fields.entry(index),
            _ => ("", Self::NULL),
        }
    }

    #[inline]
    fn of_node(flat: &'a Arc<Flat>, node: &'a Node) -> (&'a str, Self) {
        (flat.str(node.key), Self(View::Parsed(flat, &node.value)))
    }
}

impl JsonBuf {
    pub(super) fn parsed(flat: Flat, root: Slot) -> Self {
        Self(Owned::Parsed(Arc::new(flat), root))
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self(Owned::List(items.into_iter().collect()))
    }

    /// Of a key that is given twice, the last counts.
    pub fn object<'k>(fields: impl IntoIterator<Item = (&'k str, Self)>) -> Self {
        static NOTHING_PARSED: LazyLock<Arc<Flat>> = LazyLock::new(Arc::default);
        let mut fields: Vec<_> = fields.into_iter().collect();
        fields.reverse();
        fields.sort_by(|a, b| a.0.cmp(b.0));
        fields.dedup_by(|a, b| a.0 == b.0);
        let list = fields.into_iter().map(|(key, value)| Field::Set(key.into(), value)).collect();
        Self(Owned::Object(Fields { flat: NOTHING_PARSED.clone(), list }))
    }

    /// How many values the document had that this was parsed from.
    pub fn parsed_values(&self) -> usize {
        if let Owned::Parsed(flat, _) = &self.0 { flat.nodes.len() } else { 0 }
    }

    pub fn view(&self) -> Json<'_> {
        match &self.0 {
            Owned::Parsed(flat, slot) => Json(View::Parsed(flat, slot)),
            owned => Json(View::Owned(owned)),
        }
    }

    /// Adds a field, or an item before the one at that index. The parent must be there.
    pub(super) fn insert(&mut self, path: &Path, value: Self) {
        match self.parent(path) {
            Some((Owned::List(items), &Segment::Index(index))) => items.insert(index.min(items.len()), value),
            Some((Owned::Object(fields), Segment::Key(key))) => fields.insert(key, value),
            _ => {}
        }
    }

    pub(super) fn replace(&mut self, path: &Path, value: Self) {
        if let Some(place) = path.0.iter().try_fold(self, Self::child_mut) {
            *place = value;
        }
    }

    pub(super) fn remove(&mut self, path: &Path) {
        match self.parent(path) {
            Some((Owned::List(items), &Segment::Index(index))) if index < items.len() => drop(items.remove(index)),
            Some((Owned::Object(fields), Segment::Key(key))) => fields.remove(key),
            _ => {}
        }
    }

    fn parent<'p>(&mut self, path: &'p Path) -> Option<(&mut Owned, &'p Segment)> {
        let (last, parents) = path.0.split_last()?;
        let parent = parents.iter().try_fold(self, Self::child_mut)?;
        Some((parent.open(), last))
    }

    fn child_mut(&mut self, segment: &Segment) -> Option<&mut Self> {
        match (self.open(), segment) {
            (Owned::List(items), Segment::Index(index)) => items.get_mut(*index),
            (Owned::Object(fields), Segment::Key(key)) => fields.get_mut(key),
            _ => None,
        }
    }

    /// Gives a parsed list or object children of its own, which stay as they were parsed.
    fn open(&mut self) -> &mut Owned {
        match &self.0 {
            Owned::Parsed(_, Slot::List(_)) => self.0 = Owned::List(self.view().items().map(Json::to_buf).collect()),
            Owned::Parsed(flat, Slot::Object(span)) => {
                let fields = flat.children(*span);
                // Most edits add a field.
                let mut list = Vec::with_capacity(fields.len() + 1);
                list.extend(fields.iter().copied().map(Field::Untouched));
                self.0 = Owned::Object(Fields { flat: flat.clone(), list });
            }
            _ => {}
        }
        &mut self.0
    }
}

impl Fields {
    fn entry(&self, index: usize) -> (&str, Json<'_>) {
        match &self.list[index] {
            Field::Untouched(node) => Json::of_node(&self.flat, node),
            Field::Opened(key, value) => (self.flat.str(*key), value.view()),
            Field::Set(key, value) => (key, value.view()),
        }
    }

    fn value(&self, index: usize) -> Json<'_> {
        match &self.list[index] {
            Field::Untouched(node) => Json(View::Parsed(&self.flat, &node.value)),
            Field::Opened(_, value) | Field::Set(_, value) => value.view(),
        }
    }

    fn position(&self, key: &str) -> Option<usize> {
        if self.list.len() > SCAN {
            return self.binary_search(key).ok();
        }
        self.list.iter().position(|field| match field {
            Field::Untouched(Node { key: own, .. }) | Field::Opened(own, _) => self.flat.is_key(*own, key.as_bytes()),
            Field::Set(own, _) => **own == *key,
        })
    }

    fn binary_search(&self, key: &str) -> Result<usize, usize> {
        self.list.binary_search_by(|field| match field {
            Field::Untouched(Node { key: own, .. }) | Field::Opened(own, _) => {
                compare(self.flat.bytes(*own), key.as_bytes())
            }
            Field::Set(own, _) => compare(own.as_bytes(), key.as_bytes()),
        })
    }

    fn get_mut(&mut self, key: &str) -> Option<&mut JsonBuf> {
        let index = self.position(key)?;
        if let Field::Untouched(node) = self.list[index] {
            self.list[index] = Field::Opened(node.key, self.value(index).to_buf());
        }
        if let Field::Opened(_, value) | Field::Set(_, value) = &mut self.list[index] { Some(value) } else { None }
    }

    fn insert(&mut self, key: &str, value: JsonBuf) {
        let field = Field::Set(key.into(), value);
        match self.binary_search(key) {
            Ok(index) => self.list[index] = field,
            Err(index) => self.list.insert(index, field),
        }
    }

    fn remove(&mut self, key: &str) {
        if let Ok(index) = self.binary_search(key) {
            self.list.remove(index);
        }
    }
}

impl From<&Value> for JsonBuf {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self(Owned::Null),
            Value::Bool(value) => Self(Owned::Bool(*value)),
            Value::Number(number) => Self(Owned::Number(number.clone())),
            Value::String(text) => text.as_str().into(),
            Value::Array(items) => Self::list(items.iter().map(Self::from)),
            Value::Object(fields) => Self::object(fields.iter().map(|(key, value)| (key.as_str(), value.into()))),
        }
    }
}

impl From<&str> for JsonBuf {
    fn from(text: &str) -> Self {
        Self(Owned::String(text.into()))
    }
}

impl From<Json<'_>> for Value {
    fn from(json: Json<'_>) -> Self {
        match json.r#type() {
            Type::Null => Self::Null,
            Type::Bool(value) => value.into(),
            Type::Number(number) => number.into(),
            Type::String(text) => text.into(),
            Type::List => json.items().collect(),
            Type::Object => json.entries().collect(),
        }
    }
}

impl PartialEq<Json<'_>> for Json<'_> {
    fn eq(&self, other: &Json<'_>) -> bool {
        match (self.r#type(), other.r#type()) {
            (Type::List, Type::List) => self.items().eq(other.items()),
            (Type::Object, Type::Object) => {
                self.len() == other.len() && self.entries().zip(other.entries()).all(|(a, b)| a.0 == b.0 && a.1 == b.1)
            }
            (ours, theirs) => ours == theirs,
        }
    }
}

impl PartialEq<bool> for Json<'_> {
    fn eq(&self, other: &bool) -> bool {
        self.as_bool() == Some(*other)
    }
}

impl PartialEq<i64> for Json<'_> {
    fn eq(&self, other: &i64) -> bool {
        self.as_i64() == Some(*other)
    }
}

impl PartialEq<&str> for Json<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == Some(other)
    }
}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Value::from(*self), f)
    }
}

impl fmt::Debug for JsonBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
